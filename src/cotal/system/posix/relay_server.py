"""Running callers' commands in this process, one at a time, each in its caller's place. See `relay` for the exchange.

The folder, variables and output of the whole process are swapped, so it must do nothing else. Whenever a command may
have left something behind, the process ends, and a fresh one is started for a later caller.
"""

import contextlib
import marshal
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from cotal.system.posix.relay import LENGTH_BYTES, STARTED, fingerprint

_IDLE_SECONDS = 3600
_REQUEST_SECONDS = 1


def serve_callers(descriptor: int, run: Callable[[], None]) -> None:
    """Serves on the listener that `relay_offer` has handed down."""
    with socket.socket(fileno=descriptor) as listener, contextlib.suppress(KeyboardInterrupt):
        RelayServer(listener, run).serve()


class RelayServer:
    def __init__(self, listener: socket.socket, run: Callable[[], None]) -> None:
        """`run` runs the command in `sys.argv`, and may raise SystemExit."""
        self._listener = listener
        self._run = run
        self._fingerprint = fingerprint()
        self._code_times: dict[str, int] = {}
        self._own_place = [os.dup(1), os.dup(2), os.open("/", os.O_RDONLY)]
        self._running = False

    def serve(self) -> None:
        """Serves until standard input closes, nobody has called for long, or this process is no longer as new."""
        listening, resources = self._listener.fileno(), _count_resources()
        while _count_resources() == resources:
            self._note_new_code()
            if select.select([listening, 0], [], [], _IDLE_SECONDS)[0] != [listening]:
                return
            with contextlib.suppress(BlockingIOError, ConnectionAbortedError), self._listener.accept()[0] as caller:
                if not (self._code_is_current() and self._serve_caller(caller)):
                    return

    def _note_new_code(self) -> None:
        """Notes when each of our modules, and each folder of installed packages, had last changed as we loaded it."""
        ours = {module.__file__ or "" for name, module in sys.modules.items() if name.startswith("cotal")}
        self._code_times |= {path: _changed_at(path) for path in ours.union(sys.path) - self._code_times.keys()}

    def _code_is_current(self) -> bool:
        return all(_changed_at(path) == noted for path, noted in self._code_times.items())

    def _serve_caller(self, caller: socket.socket) -> bool:
        """Runs one caller's command, and says whether this process is fit for another."""
        place: list[int] = []
        try:
            caller.settimeout(_REQUEST_SECONDS)
            caller.sendall(self._fingerprint)
            length, place, *_ = socket.recv_fds(caller, LENGTH_BYTES, 3)
            with caller.makefile("rb") as stream:
                sys.argv, variables, umask = marshal.loads(stream.read(int.from_bytes(length)))
            _move_to(place)
            caller.sendall(STARTED)
        except (OSError, EOFError, ValueError):  # the caller has left, and runs the command itself
            _move_to(self._own_place)
            return True
        finally:
            for descriptor in place:
                os.close(descriptor)
        os.umask(umask)
        _set_variables(variables)
        caller.settimeout(None)
        with self._following(caller):
            status, crashed = self._run_command()
            _move_to(self._own_place)  # first, since whoever reads the caller's pipes waits for them to close
            self._running = False
            with contextlib.suppress(OSError):
                caller.sendall(bytes([status]))
        return status in (0, 1) and not crashed

    @contextlib.contextmanager
    def _following(self, caller: socket.socket) -> Iterator[None]:
        """Passes on the caller's Ctrl-C, and ends this process if the caller dies while its command runs."""

        def follow() -> None:
            with contextlib.suppress(OSError):
                while caller.recv(1):
                    signal.pthread_kill(main_thread, signal.SIGINT)
            if self._running:
                os._exit(1)

        main_thread, self._running = threading.get_ident(), True
        (follower := threading.Thread(target=follow, daemon=True)).start()
        yield
        with contextlib.suppress(OSError):
            caller.shutdown(socket.SHUT_RD)
        follower.join()

    def _run_command(self) -> tuple[int, bool]:
        """Runs the command on fresh streams, and ends it as Python would. Returns its status and whether it crashed."""
        status, crashed = 0, False
        try:
            with (
                open(2, "w", 1, sys.stderr.encoding, "backslashreplace", closefd=False) as errors,
                open(1, "w", encoding="utf-8", closefd=False) as output,
                contextlib.redirect_stderr(errors),
                contextlib.redirect_stdout(output),
            ):
                try:
                    self._run()
                except SystemExit as ending:
                    status = int(ending.code or 0)
                except Exception:
                    traceback.print_exc()
                    status, crashed = 1, True
        except OSError:
            status = 120  # Python's own, when the last of the output cannot be written
        return status, crashed


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns  # noqa: PTH116
    except OSError:
        return 0


def _move_to(place: list[int]) -> None:
    output, errors, folder = place
    os.dup2(output, 1)
    os.dup2(errors, 2)
    os.fchdir(folder)


def _set_variables(variables: dict[bytes, bytes]) -> None:
    if variables != dict(os.environb):
        os.environb.clear()
        os.environb.update({name: value for name, value in variables.items() if name and b"=" not in name})
    time.tzset()


def _count_resources() -> tuple[int, int]:
    return len(os.listdir("/dev/fd")), threading.active_count()  # noqa: PTH208
