"""The POSIX half of `cotal.system.files`."""

import os
from pathlib import Path


def open_descriptor(path: Path, flags: int, *, private: bool) -> int:
    """Opens a file, and makes it if need be. One that is made `private` can be read only by this user."""
    return os.open(path, flags | os.O_CREAT, 0o600 if private else 0o666)


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o077


def flush_disks() -> None:
    """Writes out what other processes have left in the system's cache."""
    os.sync()


def machine_name() -> str:
    return os.uname().nodename
