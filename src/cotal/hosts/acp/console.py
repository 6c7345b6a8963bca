"""What the person sees of a headless agent: a scrolling log, above the line that they are typing."""

import asyncio
import codecs
import os
import re
import shutil
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cotal.tools.protocol import write_stdout
from cotal.wire.text import for_terminal

DIM, BOLD = "\x1b[2m", "\x1b[1m"

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_KEY = re.compile(r"\x1b\[[0-9;]*[~A-Za-z]|\x1bO.|.", re.DOTALL)


class Console:
    """The terminal does not echo for us, so that the log can grow without tearing the draft apart."""

    def __init__(self, submit: Callable[[str], None], interrupt: Callable[[], None]) -> None:
        self._submit = submit
        self._interrupt = interrupt
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._label = "> "
        self._draft = ""
        self._pasting = False

    @contextmanager
    def attached(self) -> Iterator[None]:
        if not os.isatty(0):
            yield
            return
        loop, before = asyncio.get_running_loop(), termios.tcgetattr(0)
        tty.setcbreak(0)
        mode = termios.tcgetattr(0)
        mode[tty.LFLAG] &= ~termios.ISIG  # Ctrl-C ends the turn, and not the agent
        termios.tcsetattr(0, termios.TCSANOW, mode)
        write_stdout(b"\x1b[?2004h")
        loop.add_reader(0, self._read)
        try:
            yield
        finally:
            loop.remove_reader(0)
            if os.isatty(0):  # not after a hang-up
                write_stdout(b"\r\x1b[K\x1b[?2004l")
                termios.tcsetattr(0, termios.TCSANOW, before)

    def show(self, text: str, style: str = "") -> None:
        self._draw(f"{style}{for_terminal(text)}\x1b[0m\n")

    def prompt(self, label: str, draft: str = "") -> str:
        """Puts up a new line to type on, and returns the draft that was there."""
        before, self._label, self._draft = self._draft, label, draft
        self._draw()
        return before

    def feed(self, typed: str) -> None:
        for key in _KEY.findall(typed):
            if key in (_PASTE_START, _PASTE_END):
                self._pasting = key == _PASTE_START
            elif key in ("\r", "\n") and self._pasting:
                self._draft += "\n"
            elif key in ("\r", "\n"):
                line, self._draft = self._draft, ""
                self._submit(line)
            elif key in ("\x03", "\x1b"):
                self._interrupt()
            elif key == "\x04" and not self._draft:
                self._submit("/exit")
            elif key in ("\x7f", "\b"):
                self._draft = self._draft[:-1]
            elif key == "\x15":
                self._draft = ""
            elif len(key) == 1 and (key >= " " or key == "\t"):
                self._draft += key
        self._draw()

    def _read(self) -> None:
        try:
            typed = os.read(0, 1 << 16)
        except OSError:  # Linux reports the end of a terminal as EIO
            typed = b""
        if typed:
            self.feed(self._decode(typed))
        else:
            asyncio.get_running_loop().remove_reader(0)
            self._submit("/exit")

    def _draw(self, above: str = "") -> None:
        """The draft keeps to one row, with its end in view, so that one erase clears it."""
        room = max(shutil.get_terminal_size().columns - len(self._label) - 1, 2)
        tail = for_terminal(self._draft[-room:]).replace("\n", "¶").replace("\t", " ")
        if not tail.isascii():
            tail = tail[-(room // 2) :]  # a character may be two columns wide
        write_stdout(f"\r\x1b[K{above}{self._label}{tail}".encode(errors="replace"))
