"""Who may open a file. Private means this user, and the system and its administrators, who can take any file anyway."""

import ctypes
from collections.abc import Iterator
from ctypes import byref, c_void_p, wintypes
from functools import cache
from pathlib import Path

from cotal.system.windows.api import HANDLE, checked, kernel

_security = ctypes.WinDLL("advapi32", use_last_error=True)

_SYSTEM, _ADMINISTRATORS, _CREATOR, _OWNER = "S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"
_OUR_TOKEN, _TOKEN_USER = HANDLE(-4), 1
_ACCESS_LIST = 4
_ALLOWED, _TRUSTEE_OFFSET = 0, 8


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", wintypes.DWORD), ("descriptor", c_void_p), ("inheritable", wintypes.BOOL))


@cache
def private_attributes() -> object:
    """Returns what makes a new file or folder private, and all that is made in it, whatever its parent allows."""
    entries = "".join(f"(A;OICI;FA;;;{trustee})" for trustee in (_this_user(), _SYSTEM, _ADMINISTRATORS))
    made = c_void_p()
    checked(_security.ConvertStringSecurityDescriptorToSecurityDescriptorW(f"D:P{entries}", 1, byref(made), None))
    return byref(_SecurityAttributes(ctypes.sizeof(_SecurityAttributes), made))


def is_private(path: Path) -> bool:
    return set(_allowed(path)) <= {_this_user(), _SYSTEM, _ADMINISTRATORS, _CREATOR, _OWNER}


def make_private_advice(path: Path) -> str:
    grant = f"*{_this_user()}:{'(OI)(CI)' if path.is_dir() else ''}F"
    return f'run `icacls "{path}" /reset`, and then `icacls "{path}" /inheritance:r /grant "{grant}"`'


def _allowed(path: Path) -> Iterator[str]:
    """Gives everyone to whom a file's access list allows something."""
    descriptor = ctypes.create_string_buffer(1 << 17)
    size, flag, entries, entry = wintypes.DWORD(), wintypes.BOOL(), c_void_p(), c_void_p()
    checked(_security.GetFileSecurityW(str(path), _ACCESS_LIST, descriptor, len(descriptor), byref(size)), path)
    checked(_security.GetSecurityDescriptorDacl(descriptor, byref(flag), byref(entries), byref(flag)))
    if not entries:  # as on a FAT disk
        yield "everyone"
    index = 0
    while entries and _security.GetAce(entries, index, byref(entry)) and entry.value:
        index += 1
        if ctypes.string_at(entry, 1)[0] == _ALLOWED:
            yield _as_text(c_void_p(entry.value + _TRUSTEE_OFFSET))


@cache
def _this_user() -> str:
    user, size = ctypes.create_string_buffer(256), wintypes.DWORD()
    checked(_security.GetTokenInformation(_OUR_TOKEN, _TOKEN_USER, user, len(user), byref(size)))
    return _as_text(c_void_p.from_buffer(user))


def _as_text(trustee: c_void_p) -> str:
    text = ctypes.c_wchar_p()
    checked(_security.ConvertSidToStringSidW(trustee, byref(text)))
    try:
        return str(text.value)
    finally:
        kernel.LocalFree(text)
