"""The POSIX half of `cotal.system.pseudo_terminal`."""

import asyncio
import os
import signal
import subprocess
import termios
import tty
from collections.abc import Callable, Mapping, Sequence

# After each burst the terminal is left unread for a moment. A program that floods it then blocks on its own
# writes, instead of taking the CPU from the others.
_BURST_BYTES = 64 * 1024
_REST_SECONDS = 0.01

_running: set["PseudoTerminal"] = set()


class PseudoTerminal:
    """Starts the program as the leader of a session, whose id is therefore its pid."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        size: tuple[int, int],
        on_output: Callable[[bytes], None],
        on_exit: Callable[[], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_output = on_output
        self._on_exit = on_exit
        self._burst = 0
        self._closed = False
        self._loop.add_signal_handler(signal.SIGCHLD, _report_exits)
        # Our copy of the program's end stays open, or macOS would discard its last words when it exits.
        self._master, self._slave = os.openpty()
        try:
            self.resize(*size)
            modes = termios.tcgetattr(self._slave)
            modes[tty.IFLAG] &= ~termios.IXON  # Ctrl-S would freeze the program long after its viewer has left
            termios.tcsetattr(self._slave, termios.TCSANOW, modes)
            self.process = subprocess.Popen(
                argv, env=env, cwd=cwd, stdin=self._slave, preexec_fn=lambda: os.login_tty(0)
            )
        except BaseException:
            os.close(self._master)
            os.close(self._slave)
            raise
        _running.add(self)
        os.set_blocking(self._master, False)
        self._listen()

    def write(self, data: bytes) -> int:
        """Types as much as the terminal takes without waiting, and returns how many bytes that was."""
        try:
            return os.write(self._master, data)
        except BlockingIOError:
            return 0

    def resize(self, rows: int, columns: int) -> None:
        if not self._closed:
            termios.tcsetwinsize(self._master, (rows, columns))

    def ask_to_exit(self) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)  # a stopped process handles no signal

    def close(self) -> None:
        """Passes on the output that is left, and frees the terminal."""
        try:
            for _ in range(64):  # the kernel holds far less than this many reads
                if not self._read():
                    break
        finally:
            self._closed = True
            self._loop.remove_reader(self._master)
            os.close(self._master)
            os.close(self._slave)

    def _listen(self) -> None:
        if not self._closed:
            self._loop.add_reader(self._master, self._on_readable)

    def _on_readable(self) -> None:
        self._burst += self._read()
        if self._burst >= _BURST_BYTES:
            self._burst = 0
            self._loop.remove_reader(self._master)
            self._loop.call_later(_REST_SECONDS, self._listen)

    def _read(self) -> int:
        try:
            output = os.read(self._master, _BURST_BYTES)
        except BlockingIOError:
            return 0
        except OSError:
            output = b""
        if output:
            self._on_output(output)
        else:  # the system hung the terminal up when the program exited
            self._loop.remove_reader(self._master)
        return len(output)


def _report_exits() -> None:
    for terminal in [terminal for terminal in _running if terminal.process.poll() is not None]:
        _running.remove(terminal)
        terminal._on_exit()
