"""Files are private by access list. One that is open can be renamed or deleted only if all who have it open agreed."""

import _socket
import _winapi
import msvcrt
import os
import stat
import time
from pathlib import Path

from cotal.system.windows.access_lists import is_private as is_private
from cotal.system.windows.access_lists import make_private_advice as make_private_advice
from cotal.system.windows.access_lists import private_attributes
from cotal.system.windows.api import checked, kernel

READ, WRITE, _APPEND = 0x12_0089, 0x12_0116, 0x12_0194
SHARE_READ, SHARE_WRITE, SHARE_DELETE = 1, 2, 4
_CREATE_NEW, OPEN_EXISTING, OPEN_ALWAYS = 1, 3, 4

_REPLACE_SECONDS = 10
_LINKS = (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)


def open_shared(path: Path, access: int, sharing: int, disposition: int, *, private: bool) -> int:
    """Returns a binary descriptor. `sharing` says what others may do with the file for as long as it is open."""
    attributes = private_attributes() if private else None
    handle = checked(kernel.CreateFileW(str(path), access, sharing, attributes, disposition, 0, None), path)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def open_descriptor(path: Path, flags: int, *, private: bool) -> int:
    access = (_APPEND if flags & os.O_APPEND else WRITE) | (READ if flags & os.O_RDWR else 0)
    disposition = _CREATE_NEW if flags & os.O_EXCL else OPEN_ALWAYS
    return open_shared(path, access, SHARE_READ | SHARE_WRITE | SHARE_DELETE, disposition, private=private)


def create_private_folder(path: Path) -> None:
    checked(kernel.CreateDirectoryW(str(path), private_attributes()), path)


def put_in_place(draft: Path, path: Path, *, replace: bool) -> None:
    """It waits for whoever is reading either file, as a virus scanner does with each new one."""
    deadline = time.monotonic() + _REPLACE_SECONDS
    while True:
        try:
            return (os.replace if replace else os.rename)(draft, path)
        except PermissionError:
            if time.monotonic() > deadline or path.is_dir():
                raise
            time.sleep(0.01)


def flush_to_disk(folder: Path) -> None:
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("r+b") as opened:
            os.fsync(opened)


def machine_name() -> str:
    return _socket.gethostname()


def changed_at(path: Path) -> int:
    """`st_ctime` is when a file was made, here."""
    facts = path.lstat()
    return max(facts.st_ctime_ns, facts.st_mtime_ns)


def is_link(path: Path) -> bool:
    """A junction is one too, though Python takes it for a folder."""
    return os.path.lexists(path) and path.lstat().st_reparse_tag in _LINKS


def link(path: Path, target: Path) -> None:
    """A symbolic link needs a privilege. So a folder gets a junction, and a file is copied."""
    if target.is_dir():
        _winapi.CreateJunction(str(target), str(path))
    else:
        path.write_bytes(target.read_bytes())


def allow_deleting(path: Path) -> None:
    if not is_link(path):
        path.chmod(0o700)
