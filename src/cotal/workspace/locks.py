"""Pid files and locks, for the modules that do not yet take them from `cotal.system.locks`."""

from cotal.system.locks import locked, pid_file
from cotal.system.locks import running_pid as holder

__all__ = ["holder", "locked", "pid_file"]
