"""The POSIX half of `cotal.system.locks`."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from cotal.system.posix.files import open_descriptor


@contextlib.contextmanager
def locked(path: Path) -> Iterator[int]:
    """Waits for the file's lock and gives its descriptor. A child that inherits the descriptor keeps the lock."""
    descriptor = open_descriptor(path, os.O_RDWR, private=True)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def unlock(descriptor: int) -> None:
    """Frees a lock even though a child has inherited it."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextlib.contextmanager
def pid_file(path: Path) -> Iterator[None]:
    """Makes this process the file's owner for the length of the block, once the last one has gone."""
    with locked(path) as descriptor:
        os.ftruncate(descriptor, 0)
        os.write(descriptor, str(os.getpid()).encode())
        yield


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def running_pid(path: Path) -> int | None:
    """Returns the pid in a pid file, if its lock is held and it can be read."""
    with contextlib.suppress(FileNotFoundError):
        if is_locked(path) and (digits := path.read_bytes().strip()).isdigit():
            return int(digits) or None
    return None
