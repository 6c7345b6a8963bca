"""A process that outlives the command that starts it, and is known by its pid file."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from cotal.wire import limits
from cotal.workspace.locks import holder, locked

_START_SECONDS = 120  # a large store takes a while to open
_STOP_SECONDS = 30


def launch(folder: Path, name: str, argv: Sequence[str], ready: str) -> str | None:
    """Starts it, and waits until it logs `ready`. If it does not, gives its last words."""
    log = folder / f"{name}.log"
    if log.exists() and log.stat().st_size > limits.LOG_BYTES // 2:  # or it might rotate while it is being read
        log.replace(log.with_suffix(".log.1"))
    with locked(folder / f"{name}.pid") as lock, log.open("ab") as output, log.open(errors="replace") as reader:
        reader.seek(0, os.SEEK_END)
        os.ftruncate(lock, 0)
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=[lock], start_new_session=True
        )
        os.write(lock, str(process.pid).encode())
        said = ""

        def settled() -> bool:
            nonlocal said
            ended = process.poll() is not None
            said += reader.read()
            return ended or ready in said

        if not _within(_START_SECONDS, settled):
            process.kill()
            return f"it was not ready after {_START_SECONDS} seconds"
    return None if ready in said else (said.strip().splitlines() or ["it said nothing"])[-1]


def _within(seconds: float, done: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def end(pid_file: Path) -> bool:
    if (pid := holder(pid_file)) is None:
        return False
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
            os.kill(pid, signal.SIGCONT)
        if _within(_STOP_SECONDS, lambda: holder(pid_file) is None):
            break
    return True
