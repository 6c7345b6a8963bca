"""Starting and stopping single processes. `process_tree` ends a program with all that it started."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.processes import *
else:
    from cotal.system.posix.processes import *

__all__ = [
    "ask_to_stop",
    "boot_id",
    "kill",
    "kill_group",
    "start_options",
]
