"""A program that runs in a terminal of our making."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.pseudo_terminal import *
else:
    from cotal.system.posix.pseudo_terminal import *

__all__ = ["PseudoTerminal"]
