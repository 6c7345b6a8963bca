"""Finding and ending every process that an agent started."""

import os
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic, sleep

import psutil

# A child that starts a session of its own and loses its parent can be traced only by what it inherited.
MARK = "COTAL_TERMINAL"

_LEFTOVER_SECONDS = 1.0
_GIVE_UP_SECONDS = 10.0


def family(session: int | None, mark: str | None, known: Iterable[psutil.Process] = ()) -> set[psutil.Process]:
    """The live processes in `session`, marked with `mark` or in `known`, and all their descendants."""
    found = {process.pid for process in known if process.is_running()}
    live: dict[int, psutil.Process] = {}
    children: dict[int, list[int]] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):  # it has just ended, or is another user's
            process = psutil.Process(pid)
            with process.oneshot():
                if process.status() == psutil.STATUS_ZOMBIE:
                    continue
                children.setdefault(process.ppid(), []).append(pid)
            live[pid] = process
            if os.getsid(pid) == session or (mark and process.environ().get(MARK) == mark):
                found.add(pid)
    members = list(found)
    for pid in members:
        members += children.pop(pid, ())
    return {live[pid] for pid in members if pid in live}


def end_family(
    session: int | None, mark: str | None, known: Iterable[psutil.Process] = (), *, graceful: bool = True
) -> None:
    """Return once the whole family is gone. This blocks, so run it in a thread."""
    members = family(session, mark, known)
    if graceful:  # a git that is killed outright leaves its lock behind
        for process in members:
            with suppress(psutil.Error):
                process.terminate()
        wait_gone(members, monotonic() + _LEFTOVER_SECONDS)
    deadline = monotonic() + _GIVE_UP_SECONDS  # a process that changed its user cannot be killed
    while members and monotonic() < deadline:
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        wait_gone(members, deadline)
        members = family(session, mark)  # one of them may have forked meanwhile


def wait_gone(members: set[psutil.Process], deadline: float) -> None:
    # psutil.wait_procs would reap the host behind its owner's back, and would wait for zombies.
    while any(map(running, members)) and monotonic() < deadline:
        sleep(0.01)


def running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
