"""The POSIX half of `cotal.system.files`."""

import os
from pathlib import Path


def open_descriptor(path: Path, flags: int, *, private: bool) -> int:
    """Opens a file, and makes it if need be. One that is made `private` can be read only by this user."""
    return os.open(path, flags | os.O_CREAT, 0o600 if private else 0o666)


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o077


def make_private_advice(path: Path) -> str:
    """Returns the words that tell a person how to make a file or folder private."""
    from shlex import quote

    return f"run `chmod go= {quote(str(path))}`"


def create_private_folder(path: Path) -> None:
    path.mkdir(mode=0o700)


def put_in_place(draft: Path, path: Path, *, replace: bool) -> None:
    """Gives a whole file its name in one step, or raises FileExistsError. The draft may be left to delete."""
    (os.replace if replace else os.link)(draft, path)


def flush_to_disk(folder: Path) -> None:
    """Writes out what other processes have left of a folder's files in the system's cache."""
    os.sync()


def machine_name() -> str:
    return os.uname().nodename


def changed_at(path: Path) -> int:
    """Returns when a file was made or last changed, in nanoseconds. A program cannot set that back."""
    return path.lstat().st_ctime_ns


def is_link(path: Path) -> bool:
    return path.is_symlink()


def link(path: Path, target: Path) -> None:
    """Makes a file or folder appear at `path` too."""
    path.symlink_to(target)


def allow_deleting(path: Path) -> None:
    """Lifts what keeps a file, or the files in a folder, from being deleted. It leaves a link's target alone."""
    if path.is_dir() and not path.is_symlink():
        path.chmod(0o700)
