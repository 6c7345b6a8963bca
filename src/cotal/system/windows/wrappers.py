"""What a few words of `sh` do elsewhere, this file does here, run by a bare Python: see `_wrapper`."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cotal.system.windows.api import kernel
from cotal.system.windows.files import open_descriptor
from cotal.system.windows.jobs import Job
from cotal.system.windows.programs import SHELL_VARIABLES, direct_command

_PYTHON: str = vars(sys)["_base_executable"]  # in a virtual environment, `executable` only starts this one as its child
_RUN = "import sys; sys.path.append(sys.argv[1]); from cotal.system.windows.wrappers import main; main(*sys.argv[2:])"


def guard_command(cleanup: Sequence[str]) -> tuple[str, ...]:
    return _wrapper(_guard, *cleanup)


def tied_command(command: str, input_file: str) -> tuple[str, ...]:
    """The shell is cmd.exe, as it is for npm's scripts."""
    return _wrapper(_tied, command, input_file)


def fed_command(argv: Sequence[str], input_file: str) -> tuple[str, ...]:
    return _wrapper(_fed, input_file, *argv)


def recorded_command(argv: Sequence[str], folder: str, seconds: float) -> tuple[str, ...]:
    """Its standard input must be the lock on the folder's `pid`, since nobody else can write to that."""
    return _wrapper(_recorded, folder, f"{seconds:.3f}", *argv)


def failing_command(message: str, status: int) -> tuple[str, ...]:
    return (_PYTHON, "-IS", "-c", f"import sys; print(sys.argv[1], file=sys.stderr); sys.exit({status})", message)


def console_command(argv: Sequence[str]) -> tuple[str, ...]:
    """Returns the first process of a pseudo console, which runs a program there and exits as that does."""
    return _wrapper(_lead_console, *argv)


def interrupt_command(pid: int) -> tuple[str, ...]:
    """Returns what presses Ctrl-C for a program that is alone in its console, or fails. Give it no console."""
    return _wrapper(_interrupt, str(pid))


def is_wrapper(pid: int) -> bool:
    import psutil  # slow to load, and a bare Python lacks it

    with suppress(psutil.Error, OSError):
        return _RUN in psutil.Process(pid).cmdline()
    return False


def main(function: str, *arguments: str) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the program
    os._exit(ctypes.c_int(globals()[function](*arguments)).value)


def _wrapper(function: Callable[..., int], *arguments: str) -> tuple[str, ...]:
    return (_PYTHON, "-IS", "-c", _RUN, str(Path(__file__).parents[3]), function.__name__, *arguments)


def _guard(*cleanup: str) -> int:
    """Gives each process a job, by which the cleanup finds even its orphans."""
    pids = []
    for line in sys.stdin:
        pids.append(line.strip())
        if (pid := int(line)) > 0:  # a negative one only tells the cleanup of an exit
            with suppress(OSError):  # it has exited already
                Job(pid).capture()
    return subprocess.call([*cleanup, *pids])


def _tied(command: str, input_file: str) -> int:
    (job := Job(os.getpid())).capture()
    threading.Thread(target=lambda: os.read(0, 1) or job.kill(), daemon=True).start()  # type: ignore[func-returns-value]
    given = os.open(input_file, os.O_RDONLY | os.O_TEMPORARY)  # no other way opens a NamedTemporaryFile
    os.environ.update(SHELL_VARIABLES)
    shell = os.environ.get("COMSPEC", "cmd.exe")
    if (status := subprocess.call(f'"{shell}" /d /s /c "{command}"', executable=shell, stdin=given)) == 0:
        job.release()  # a set-up may leave a server running
    return status


def _fed(input_file: str, *argv: str) -> int:
    Job(os.getpid()).capture()  # whoever kills this process means the program
    return _call(argv, stdin=os.open(input_file, os.O_RDONLY))


def _recorded(folder: str, seconds: str, *argv: str) -> int:
    def time_out() -> None:
        Path(folder, "timeout").touch()
        job.kill()

    (job := Job(os.getpid())).capture()
    os.write(0, str(os.getpid()).encode())
    threading.Timer(min(float(seconds), threading.TIMEOUT_MAX), time_out).start()
    output = open_descriptor(Path(folder, "output"), os.O_WRONLY | os.O_APPEND, private=True)
    status = _call(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    Path(folder, "status").write_text(str(status))
    return 0


def _interrupt(pid: str) -> int:
    if not kernel.AttachConsole(int(pid)) or kernel.GetConsoleProcessList((ctypes.c_uint32 * 2)(), 2) != 2:
        return 1
    kernel.SetConsoleCtrlHandler(None, True)  # only now, since attaching resets the handlers
    return not kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)


def _lead_console(*argv: str) -> int:
    kernel.SetConsoleCtrlHandler(None, False)  # a detached process's children inherit a deaf Ctrl-C
    keys, screen = (os.open(name, os.O_RDWR) for name in ("CONIN$", "CONOUT$"))
    return _call(argv, stdin=keys, stdout=screen, stderr=screen)


def _call(argv: Sequence[str], **streams: Any) -> int:
    try:
        return subprocess.call(direct_command(argv, os.environ), **streams)
    except OSError as error:
        os.write(streams.get("stderr", 2), f"Could not run {argv[0]}: {error.strerror}.\n".encode())
        return 126
