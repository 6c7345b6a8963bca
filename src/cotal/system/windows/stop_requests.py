"""Windows has no signal that asks a process to stop, so each of ours waits on an event that is named for it.

Only this user may set the event. Its name holds the process's start time, so nobody can have made it beforehand.
"""

import _winapi
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from ctypes import byref

from cotal.system.windows.api import HANDLE, checked, kernel

_QUERY_PROCESS, _SET_EVENT = 0x1000, 2


def wait_for_requests(callback: Callable[[], object]) -> None:
    """Calls back from a thread for each request. In a virtual environment, our starter knows us by our parent's id."""
    launched = sys.executable != vars(sys)["_base_executable"]
    pids = (os.getpid(), parent_id()) if launched else (os.getpid(),)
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


def parent_id() -> int:
    """Returns what `os.getppid` would, by a call that Wine has too."""
    facts = (ctypes.c_size_t * 6)()  # PROCESS_BASIC_INFORMATION
    ctypes.windll.ntdll.NtQueryInformationProcess(HANDLE(-1), 0, facts, ctypes.sizeof(facts), None)
    return int(facts[5])


def _event_name(pid: int) -> str:
    process, started, unused = _winapi.OpenProcess(_QUERY_PROCESS, False, pid), ctypes.c_uint64(), ctypes.c_uint64()
    kernel.GetProcessTimes(HANDLE(process), byref(started), byref(unused), byref(unused), byref(unused))
    _winapi.CloseHandle(process)
    return rf"Global\cotal-stop-{pid}-{started.value}"  # global, since `cotal down` may come over SSH
