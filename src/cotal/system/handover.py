"""Lets a server be started before its host asks for it, so that its imports do not add to the host's start."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.handover import *
else:
    from cotal.system.posix.handover import *

__all__ = ["beside", "stand_in", "take_over"]
