"""Pid files that cannot go stale: a process is running for exactly as long as it holds its file's lock."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.platform == "win32":
    from cotal.system.windows.locks import *
else:
    from cotal.system.posix.locks import *

__all__ = ["is_locked", "locked", "pid_file", "running_pid", "unlock"]


@contextlib.contextmanager
def pid_file(path: Path) -> Iterator[None]:
    """Makes this process the file's owner for the length of the block, once the last one has gone."""
    with locked(path) as descriptor:
        os.ftruncate(descriptor, 0)
        os.write(descriptor, str(os.getpid()).encode())
        yield


def running_pid(path: Path) -> int | None:
    """Returns the pid in a pid file, if its lock is held and it can be read."""
    with contextlib.suppress(FileNotFoundError):
        if is_locked(path) and (digits := path.read_bytes().strip()).isdigit():
            return int(digits) or None
    return None
