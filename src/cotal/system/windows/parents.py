"""`cotal.exe`, and the `python.exe` of a virtual environment, are launchers that stay as the real Python's parents."""

import _winapi
import ctypes
import os
import sys
from contextlib import suppress
from ctypes import byref, wintypes
from pathlib import Path

from cotal.system.windows.api import HANDLE, checked, kernel

_QUERY_PROCESS = 0x1000
_PATH_CHARS = 32_768


def starter_pid() -> int:
    return _parent_and_program([os.getpid(), *launchers()][-1])[0]


def launchers() -> list[int]:
    """Returns the ids of the launchers above this process, the nearest first."""
    found, (pid, _) = [], _parent_and_program(os.getpid())
    in_venv = sys.executable != vars(sys)["_base_executable"]
    with suppress(OSError):  # the starter has exited, or is another user's
        for launcher in ("python.exe", "cotal.exe") if in_venv else ("cotal.exe",):
            parent, program = _parent_and_program(pid)
            if program.name.lower() == launcher:
                found.append(pid)
                pid = parent
    return found


def _parent_and_program(pid: int) -> tuple[int, Path]:
    process = _winapi.OpenProcess(_QUERY_PROCESS, False, pid)
    try:
        facts, program = (ctypes.c_size_t * 6)(), ctypes.create_unicode_buffer(_PATH_CHARS)  # PROCESS_BASIC_INFORMATION
        ctypes.windll.ntdll.NtQueryInformationProcess(HANDLE(process), 0, facts, ctypes.sizeof(facts), None)
        checked(kernel.QueryFullProcessImageNameW(HANDLE(process), 0, program, byref(wintypes.DWORD(_PATH_CHARS))))
    finally:
        _winapi.CloseHandle(process)
    return int(facts[5]), Path(program.value)
