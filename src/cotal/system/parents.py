"""Which program started this one. A hook that Claude Code waits for imports this."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.parents import *
else:
    from os import getppid as starter_pid

__all__ = ["starter_pid"]
