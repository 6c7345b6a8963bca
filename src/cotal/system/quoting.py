"""Command lines as the person's shell reads them."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.quoting import *
else:
    from cotal.system.posix.quoting import *

__all__ = ["shell_join", "shell_quote", "shell_split"]
