"""Job objects. A process that is in a job has all its descendants there too, even once it has exited itself."""

import _winapi
import ctypes
from contextlib import suppress
from ctypes import byref, c_size_t, sizeof, wintypes
from typing import Self

from cotal.system.windows.api import checked, kernel

_PROCESS_LIST, _LIMITS = 3, 9
_BREAKAWAY_OK, _KILL_ON_CLOSE = 0x800, 0x2000
_MOST_PROCESSES = 4096


class _JobLimits(ctypes.Structure):  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("sizes_and_scheduling", c_size_t * 4),
        ("classes", wintypes.DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", c_size_t * 4),
    )


class _JobProcesses(ctypes.Structure):  # JOBOBJECT_BASIC_PROCESS_ID_LIST
    _fields_ = (("assigned", wintypes.DWORD), ("listed", wintypes.DWORD), ("pids", c_size_t * _MOST_PROCESSES))


class Job:
    """The job that is named for a process. Opening one that nobody has made gives an empty job."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._number = checked(kernel.CreateJobObjectW(None, rf"Local\cotal-job-{leader}"))
        self._handle = wintypes.HANDLE(self._number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def capture(self) -> None:
        """Puts the leader into the job. All that is in it is killed once nobody has it open, as when we are killed.

        No process may break away, because Git's bash would then do so for every command that it runs.
        """
        self._set_flags(_KILL_ON_CLOSE)
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, self._leader)
        try:
            checked(kernel.AssignProcessToJobObject(self._handle, wintypes.HANDLE(process)))
        finally:
            _winapi.CloseHandle(process)

    def release(self) -> None:
        """Lets its processes outlive the job."""
        self._set_flags(0)

    def pids(self) -> list[int]:
        found = _JobProcesses()
        kernel.QueryInformationJobObject(self._handle, _PROCESS_LIST, byref(found), sizeof(found), None)
        return list(found.pids[: found.listed])

    def kill(self) -> None:
        kernel.TerminateJobObject(self._handle, 1)

    def close(self) -> None:
        with suppress(OSError):
            _winapi.CloseHandle(self._number)

    def _set_flags(self, flags: int) -> None:
        limits = _JobLimits(flags=flags)
        checked(kernel.SetInformationJobObject(self._handle, _LIMITS, byref(limits), sizeof(limits)))


def may_break_away() -> bool:
    """Says whether this process is in a job that lets a child leave it."""
    limits = _JobLimits()
    kernel.QueryInformationJobObject(None, _LIMITS, byref(limits), sizeof(limits), None)
    return bool(limits.flags & _BREAKAWAY_OK)
