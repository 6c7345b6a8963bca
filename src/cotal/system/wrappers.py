"""Commands that do a small job around another program. Each function returns the words of one, and starts nothing."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.wrappers import *
else:
    from cotal.system.posix.wrappers import *

__all__ = ["failing_command", "fed_command", "guard_command", "recorded_command", "tied_command"]
