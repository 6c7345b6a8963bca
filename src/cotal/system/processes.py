"""Starting and stopping single processes. `process_tree` ends a program with all that it started."""

import sys

from cotal.system.wrappers import failing_command

if sys.platform == "win32":
    from cotal.system.windows.processes import *
else:
    from cotal.system.posix.processes import *

__all__ = [
    "ask_to_stop",
    "become_service",
    "boot_id",
    "failing_command",
    "kill",
    "kill_group",
    "start_options",
]
