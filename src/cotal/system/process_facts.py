"""What can be found out about another process, in the same way on every system."""

import os
from collections.abc import Callable
from pathlib import Path
from time import monotonic, sleep
from typing import TypeVar

import psutil

from cotal.system.parents import starter_pid

T = TypeVar("T")

# A child that starts a session of its own and loses its parent can be traced only by what it inherited.
MARK = "COTAL_TERMINAL"


def exists(pid: int) -> bool:
    return psutil.pid_exists(pid)


def running(process: psutil.Process) -> bool:
    """Says whether a process is alive, which a zombie is not."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def working_folder(pid: int) -> Path | None:
    """Returns the folder that a process works in, if that can be known."""
    return inspect(lambda: Path(psutil.Process(pid).cwd()))


def environment_of(pid: int) -> dict[str, str]:
    """Returns a process's variables, or none if the system does not show them."""
    return inspect(lambda: psutil.Process(pid).environ()) or {}


def ancestor_without(variable: str) -> int:
    """Returns the id of the nearest ancestor that lacks our value of a variable, and so is the one that set it."""
    parents = (parent.pid for parent in psutil.Process().parents())
    return next((pid for pid in parents if environment_of(pid).get(variable) != os.getenv(variable)), starter_pid())


def wait_until_gone(processes: set[psutil.Process], deadline: float) -> None:
    # psutil.wait_procs would reap the host behind its owner's back, and would wait for zombies.
    while any(map(running, processes)) and monotonic() < deadline:
        sleep(0.01)


def inspect(read: Callable[..., T], *arguments: object) -> T | None:
    """Reads a fact about a process, which may have just ended or be another user's.

    psutil does not keep to its own errors: on macOS, `environ()` raises SystemError.
    """
    try:
        return read(*arguments)
    except Exception:
        return None
