"""The terminal that this process runs in: its modes, its keys and its size."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.console import *
else:
    from cotal.system.posix.console import *

__all__ = ["is_shell_job", "modes_restored", "raw_keys", "reading_stdin", "suspend", "watching_size"]
