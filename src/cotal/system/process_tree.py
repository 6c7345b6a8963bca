"""Finding and ending the processes that an agent started, except for the services that others share."""

import sys

from cotal.system.process_facts import MARK, environment_of, running, working_folder

if sys.platform == "win32":
    from cotal.system.windows.process_tree import *
else:
    from cotal.system.posix.process_tree import *

__all__ = [
    "MARK",
    "end_program",
    "end_tree",
    "environment_of",
    "find_tree",
    "pass_on_stop",
    "running",
    "unset_in_tmux_servers",
    "working_folder",
]
