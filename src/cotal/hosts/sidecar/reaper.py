"""`python reaper.py PID...` ends those processes with all that they started.

It runs once the sidecar is stopping or dead, so it is the only way in which a host's processes are ended.
"""

import os
import sys
import time
from contextlib import suppress

import psutil

GRACE_SECONDS = 4


def family(leader: int) -> set[psutil.Process]:
    """The process, its descendants, and those left in its session by a parent that has exited."""
    members = set()
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(leader)
        members = {process, *process.children(recursive=True)}
    for pid in psutil.pids():
        with suppress(psutil.NoSuchProcess, ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader:
                members.add(psutil.Process(pid))
    return members


def running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def end(leader: int) -> None:
    """Ask the leader to exit, so that it can save its conversation and stop its own children. Kill what is left."""
    members = family(leader)
    for process in members:
        if process.pid == leader:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                process.resume()  # a stopped process handles no signal
            deadline = time.monotonic() + GRACE_SECONDS
            while running(process) and time.monotonic() < deadline:
                time.sleep(0.02)  # POSIX cannot wait for a process that is not a child
    for process in members | family(leader):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.kill()


if __name__ == "__main__":
    for pid in reversed(sys.argv[1:]):  # a terminal UI goes before the server that it would complain about
        end(int(pid))
