"""Pid files that cannot go stale: a process is running for exactly as long as it holds its file's lock."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.locks import *
else:
    from cotal.system.posix.locks import *

__all__ = ["is_locked", "locked", "pid_file", "running_pid", "unlock"]
