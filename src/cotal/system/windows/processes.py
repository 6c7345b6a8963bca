"""A detached process has a hidden console of its own, which its children share, so that none of them opens a window."""

import ctypes
import msvcrt
import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

from cotal.system.windows.api import kernel
from cotal.system.windows.files import machine_name
from cotal.system.windows.jobs import may_break_away
from cotal.system.windows.stop_requests import request_stop as request_stop
from cotal.system.windows.wrappers import interrupt_command, is_wrapper

_TIME_OF_DAY = 3


def start_options(*, detached: bool = False, clean: bool = False, lock: int | None = None) -> dict[str, Any]:
    """A detached child leaves our job if that is allowed, since an SSH session ends by killing its job."""
    options: dict[str, Any] = {}
    if clean:
        kernel.SetConsoleCtrlHandler(None, False)  # a child would inherit that we ignore Ctrl-C
    if detached:
        leave_job = subprocess.CREATE_BREAKAWAY_FROM_JOB if may_break_away() else 0
        options["creationflags"] = subprocess.CREATE_NO_WINDOW | leave_job
    if lock is not None:
        os.set_inheritable(lock, True)
        options["startupinfo"] = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [msvcrt.get_osfhandle(lock)]})
    return options


def ask_to_stop(pid: int) -> None:
    """The broker waits for no request of ours, and stops in good order on Ctrl-C."""
    if not request_stop(pid) and subprocess.call(interrupt_command(pid), creationflags=subprocess.DETACHED_PROCESS):
        kill(pid)


def kill(pid: int) -> None:
    with suppress(OSError):  # it has gone
        os.kill(pid, signal.SIGTERM)


def kill_group(pid: int) -> None:
    """A group is a wrapper and its job, which ends with it. The id of one that has gone is soon reused."""
    if is_wrapper(pid):
        kill(pid)


def boot_id() -> str:
    times = (ctypes.c_int64 * 6)()
    ctypes.windll.ntdll.NtQuerySystemInformation(_TIME_OF_DAY, times, ctypes.sizeof(times), None)
    booted, clock_changes = times[0], times[4]
    return f"{machine_name()} {booted - clock_changes}"
