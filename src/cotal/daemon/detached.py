"""A process that outlives the command that starts it, and is known by its pid file."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from cotal.system import processes
from cotal.system.files import open_descriptor
from cotal.system.locks import is_locked, locked, running_pid
from cotal.wire import limits
from cotal.wire.errors import CotalError

_START_SECONDS = 120  # a large store takes a while to open
_STOP_SECONDS = 30
_PATH_VARIABLES = ("COTAL_HOME", "HOME", "TMPDIR", "XDG_CONFIG_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "PYTHONPATH")
_PROGRAM_VARIABLES = re.compile(r"COTAL_(NATS_SERVER|\w+_BIN)")
_CALLER_VARIABLES = re.compile(  # they say who and where the caller is, which may be an agent or another mesh's guest
    r"COTAL_(CREDS|LINK|SERVERS|TOKEN|TLS|TLS_PIN|SPACE|ID|NAME|ROLE|AGENT_FILE|TRANSCRIPT|LAUNCHED|TERMINAL)|(OLD)?PWD"
)


def _environment() -> dict[str, str]:
    """Returns the caller's variables without its identity, and with paths that mean the same in any folder."""
    environ = {name: value for name, value in os.environ.items() if not _CALLER_VARIABLES.fullmatch(name)}
    for name, value in environ.items():
        if (value and name in _PATH_VARIABLES) or (os.sep in value and _PROGRAM_VARIABLES.fullmatch(name)):
            paths = value.split(os.pathsep) if name in ("PYTHONPATH", "SSL_CERT_DIR") else [value]
            environ[name] = os.pathsep.join(str(Path(path).expanduser().absolute()) for path in paths)
    return environ


def launch(folder: Path, name: str, argv: Sequence[str], ready: str) -> str | None:
    """Starts it, and waits until it logs `ready`. If it does not, gives its last words."""
    _check_pid_file(folder / f"{name}.pid")
    log = folder / f"{name}.log"
    if log.exists() and log.stat().st_size > limits.LOG_BYTES // 2:  # or it might rotate while it is being read
        log.replace(log.with_suffix(".log.1"))
    with (
        locked(folder / f"{name}.pid") as lock,
        os.fdopen(open_descriptor(log, os.O_WRONLY | os.O_APPEND, private=True), "wb") as output,
        log.open(encoding="utf-8", errors="replace") as reader,
    ):
        reader.seek(0, os.SEEK_END)
        os.ftruncate(lock, 0)
        process = subprocess.Popen(
            argv,
            cwd=folder,  # the caller's may be deleted, or be on a disk that they want to unmount
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **processes.start_options(detached=True, clean=True, lock=lock),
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


def _check_pid_file(file: Path) -> None:
    """Refuses a file whose process runs and is not named in it. One that is just starting gets a moment to write."""
    if not _within(1, lambda: bool(running_pid(file)) or not is_locked(file)):
        raise CotalError(
            f"{file} is damaged, and its process still runs: end the process that has that file open, and try again.",
            "failed-precondition",
        )


def end(pid_file: Path) -> bool:
    """Stops the process, and says whether it was running."""
    _check_pid_file(pid_file)
    if (pid := running_pid(pid_file)) is None:
        return False
    for stop in (processes.ask_to_stop, processes.kill):
        stop(pid)
        if _within(_STOP_SECONDS, lambda: not is_locked(pid_file)):
            break
    return True
