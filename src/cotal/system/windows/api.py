"""The system's own libraries. Pass a handle as `HANDLE(number)`, since ctypes would cut a plain number to 32 bits."""

import ctypes
from ctypes import wintypes

kernel = ctypes.WinDLL("kernel32", use_last_error=True)
for _gives_handle in (kernel.CreateEventW, kernel.CreateFileW, kernel.CreateJobObjectW, kernel.OpenEventW):
    _gives_handle.restype = ctypes.c_ssize_t

HANDLE = wintypes.HANDLE


def checked(result: int, path: object = None) -> int:
    """Returns the result of a call that worked, and raises the OSError of one that did not."""
    if result in (0, -1):
        number = ctypes.get_last_error()
        raise OSError(0, ctypes.FormatError(number).rstrip("."), path and str(path), number)
    return result
