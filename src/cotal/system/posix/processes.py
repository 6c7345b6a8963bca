"""The POSIX half of `cotal.system.processes`."""

import os
import signal
from contextlib import suppress
from typing import Any


def start_options(*, detached: bool = False, clean: bool = False, lock: int | None = None) -> dict[str, Any]:
    """Returns keyword arguments for `subprocess` or asyncio.

    A `detached` child is out of reach of our terminal and its keys, and `kill_group` can end it. A `clean` one does not
    ignore the signals that we do; ask for that only in a process without threads. With `lock`, a descriptor from
    `locks.locked`, the child holds that lock too, even if we are killed.
    """
    return {
        "start_new_session": detached,
        "preexec_fn": reset_signals if clean else None,
        "pass_fds": [] if lock is None else [lock],
    }


def ask_to_stop(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)  # a stopped process handles no signal


def kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def kill_group(pid: int) -> None:
    """Kills a detached child, with those of its children that have not detached themselves."""
    with suppress(ProcessLookupError, PermissionError):  # macOS, for a group of zombies
        os.killpg(pid, signal.SIGKILL)


def reset_signals() -> None:
    """Undoes what `nohup` or a shell's background job has blocked or ignored, which children would inherit."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals():
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def boot_id() -> str:
    """Names this machine's present boot, which no process and no unflushed file outlasts."""
    import psutil  # slow to load, and every command imports this module

    return f"{os.uname().nodename} {psutil.boot_time():.0f}"
