"""An agent's processes are those in its job. None can leave that, so no service is spared, and no mark is needed."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic

import psutil

from cotal.system.process_facts import inspect, running, wait_until_gone
from cotal.system.windows.jobs import Job
from cotal.system.windows.processes import request_stop

LEAVE_SECONDS = 3.0
_GIVE_UP_SECONDS = 10.0


def find_tree(session: int | None, mark: str | None, known: Iterable[psutil.Process] = ()) -> set[psutil.Process]:
    """`session` is the pid that the job is named for. A terminal that was lost has taken its job along."""
    members = set(filter(running, known))
    members |= {child for process in members for child in inspect(process.children, True) or ()}
    if session is not None:
        with Job(session) as job:
            members |= _processes(job.pids())
    return members


def end_tree(
    session: int | None, mark: str | None, known: Iterable[psutil.Process] = (), *, graceful: bool = True
) -> None:
    """Windows has no way to ask just any program to exit, so all are killed."""
    members = find_tree(session, mark, known)
    if session is not None:
        with Job(session) as job:
            job.kill()
    for process in members:
        with suppress(psutil.Error):
            process.kill()
    wait_until_gone(members, monotonic() + _GIVE_UP_SECONDS)


def end_program(pid: int, grace_seconds: float) -> None:
    members = find_tree(pid, None, _processes([pid]))
    ask_to_leave([process.pid for process in members], grace_seconds)
    end_tree(pid, None, members)


def pass_on_stop(pid: int, number: int) -> None:
    threading.Thread(target=end_program, args=(pid, LEAVE_SECONDS)).start()


def unset_in_tmux_servers(started_by_agent: Callable[[dict[str, str]], bool], unwanted: Callable[[str], bool]) -> None:
    """Windows has no tmux."""


def ask_to_leave(pids: Iterable[int], seconds: float) -> None:
    """Asks those of the processes that are Cotal's to stop, and waits a while for that."""
    wait_until_gone({process for process in _processes(pids) if request_stop(process.pid)}, monotonic() + seconds)


def _processes(pids: Iterable[int]) -> set[psutil.Process]:
    return {process for pid in pids if (process := inspect(psutil.Process, pid))}
