"""To hold a file's lock is to have it open for writing, and to let nobody else write to it.

Unlike a lock on its bytes, that passes to a child with the handle, and leaves the pid in the file readable.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from cotal.system.windows.files import OPEN_ALWAYS, OPEN_EXISTING, READ, SHARE_DELETE, SHARE_READ, WRITE, open_shared

_SHARING_VIOLATION = 32
_RETRY_SECONDS = 0.01


@contextlib.contextmanager
def locked(path: Path) -> Iterator[int]:
    while (descriptor := _open_alone(path, READ | WRITE, OPEN_ALWAYS)) is None:
        time.sleep(_RETRY_SECONDS)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def unlock(descriptor: int) -> None:
    """There is nothing to do: git, the one child that is given a lock for a while, does not hand it on."""


def is_locked(path: Path) -> bool:
    try:
        if (descriptor := _open_alone(path, READ, OPEN_EXISTING)) is not None:
            os.close(descriptor)
    except FileNotFoundError:
        return False
    return descriptor is None


def _open_alone(path: Path, access: int, disposition: int) -> int | None:
    try:
        return open_shared(path, access, SHARE_READ | SHARE_DELETE, disposition, private=True)
    except PermissionError as error:
        if error.winerror != _SHARING_VIOLATION:
            raise
        return None
