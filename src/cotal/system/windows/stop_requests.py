"""Windows has no signal that asks a process to stop, so each of ours waits on an event that is named for it.

Only this user may set the event. Its name holds the process's start time, so nobody can have made it beforehand.
"""

import _winapi
import ctypes
import os
import threading
from collections.abc import Callable
from ctypes import byref

from cotal.system.windows.api import HANDLE, checked, kernel
from cotal.system.windows.parents import launchers

_QUERY_PROCESS, _SET_EVENT = 0x1000, 2


def wait_for_requests(callback: Callable[[], object]) -> None:
    """Calls back from a thread for each request. Our starter may know us only by the id of a launcher."""
    pids = [os.getpid(), *launchers()]
    events = [checked(kernel.CreateEventW(None, False, False, _event_name(pid))) for pid in pids]

    def wait() -> None:
        while True:
            _winapi.WaitForMultipleObjects(events, False, _winapi.INFINITE)
            callback()

    threading.Thread(target=wait, name="stop requests", daemon=True).start()


def request_stop(pid: int) -> bool:
    """Asks a process to stop, and says whether it was listening."""
    try:
        event = checked(kernel.OpenEventW(_SET_EVENT, False, _event_name(pid)))
    except OSError:
        return False
    kernel.SetEvent(HANDLE(event))
    _winapi.CloseHandle(event)
    return True


def _event_name(pid: int) -> str:
    process, started, unused = _winapi.OpenProcess(_QUERY_PROCESS, False, pid), ctypes.c_uint64(), ctypes.c_uint64()
    kernel.GetProcessTimes(HANDLE(process), byref(started), byref(unused), byref(unused), byref(unused))
    _winapi.CloseHandle(process)
    return rf"Global\cotal-stop-{pid}-{started.value}"  # global, since `cotal down` may come over SSH
