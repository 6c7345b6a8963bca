"""Runs a command in a pseudo-terminal and reads its screen as a person would."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil
import pyte

from cotal.manager.terminals.screen import rows_of
from tests.rig.script import DEADLINE

ENTER, ESC, CTRL_C, CTRL_U = "\r", "\x1b", "\x03", "\x15"
UP, RIGHT = "\x1b[A", "\x1b[C"

# A trampoline, because code between fork and exec is unsafe in a process with threads.
_TAKE_TERMINAL = (
    "import os, signal, sys; os.login_tty(0); signal.signal(signal.SIGPIPE, signal.SIG_DFL);"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)
# Keyboard protocols, capability queries and graphics, which pyte would print or choke on.
_UNKNOWN = re.compile(rb"\x1b\[[<=>][\d;]*[a-zA-Z]|\x1b\[\?[\d;]*(?:[mnu]|\$p)|\x1b[P_].*?\x1b\\", re.S)
_UNFINISHED = re.compile(rb"\x1b(?:\[[\d;<=>?$]*|[P_][^\x1b]*\x1b?)?\Z")


class Terminal:
    """Use it in `with`: leaving ends the command and every process under it."""

    def __init__(
        self, argv: Sequence[str | Path], env: Mapping[str, str], cwd: Path, rows: int = 50, columns: int = 160
    ) -> None:
        import termios  # Windows has none, and imports this module all the same

        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (rows, columns))
        self._screen = pyte.Screen(columns, rows)
        self._screen.write_process_input = self.type  # hosts ask where the cursor is, and wait for the answer
        self._changed = threading.Condition()
        self._ended = False
        trampoline = [sys.executable, "-ISc", _TAKE_TERMINAL]
        self.process = subprocess.Popen([*trampoline, *argv], env=env, cwd=cwd, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def screen(self) -> str:
        with self._changed:
            return "\n".join(row.rstrip() for row in rows_of(self._screen)).rstrip()

    def type(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    async def press(self, *keys: str) -> None:
        """Presses keys at a person's pace, for moves of the focus that the screen's text does not show."""
        for key in keys:
            await asyncio.sleep(0.8)
            self.type(key)

    async def submit(self, line: str) -> None:
        """Types a line and then Enter. Sent together, a host would take them for a paste."""
        before = self.screen.count(line[-40:])
        self.type(line)
        await self.shows(lambda screen: screen.count(line[-40:]) > before)
        self.type(ENTER)

    async def shows(self, wanted: str | Callable[[str], object], within: float = DEADLINE) -> str:
        """Waits until the screen holds this text, or passes this check, and returns the screen."""
        check = (lambda screen: wanted in screen) if isinstance(wanted, str) else wanted

        def wait() -> str:
            with self._changed:
                self._changed.wait_for(lambda: self._ended or check(self.screen), within)
                return self.screen

        screen = await asyncio.to_thread(wait)
        assert check(screen), f"the terminal never showed {wanted!r}:\n{screen}"
        return screen

    async def exited(self, within: float = DEADLINE) -> int:
        return await asyncio.to_thread(self.process.wait, within)

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True) if self.process.poll() is None else []

    def close(self) -> None:
        if self._master < 0:
            return
        family = self.descendants()
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        self.process.kill()
        self.process.wait()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._reader.join(5)
        os.close(self._master)
        self._master = -1

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_) -> None:
        self.close()

    def _read(self) -> None:
        stream, held = pyte.ByteStream(self._screen), b""
        with contextlib.suppress(OSError):  # Linux reports the end of a terminal as EIO
            while data := os.read(self._master, 65536):
                data = _UNKNOWN.sub(b"", held + data)
                cut = match.start() if (match := _UNFINISHED.search(data)) else len(data)
                held = data[cut:]
                with self._changed:
                    stream.feed(data[:cut])
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()
