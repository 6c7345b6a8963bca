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


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
