"""What the person sees of a headless agent: a scrolling log, above the line that they are typing."""

import asyncio
import codecs
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cotal.system import console
from cotal.tools.protocol import write_stdout
from cotal.wire.keyboard import Key, KeySplitter
from cotal.wire.text import for_terminal

DIM, BOLD = "\x1b[2m", "\x1b[1m"

_ESCAPE_SECONDS = 0.05  # how long the rest of a sequence may take, before its start counts as the Esc key


class AcpConsole:
    """The terminal does not echo for us, so that the log can grow without tearing the draft apart."""

    def __init__(self, submit: Callable[[str], None], interrupt: Callable[[], None]) -> None:
        self._submit = submit
        self._interrupt = interrupt
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._label = "> "
        self._draft = ""
        self._splitter = KeySplitter()
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        if not os.isatty(0):
            yield
            return
        with console.raw_keys(raw_output=False), console.reading_stdin(self.feed):  # Ctrl-C ends only the turn
            write_stdout(b"\x1b[?2004h")
            try:
                yield
            finally:
                if os.isatty(0):  # not after a hang-up
                    write_stdout(b"\r\x1b[K\x1b[?2004l")

    def show(self, text: str, style: str = "") -> None:
        self._draw(f"{style}{for_terminal(text)}\x1b[0m\n")

    def prompt(self, label: str, draft: str = "") -> str:
        """Puts up a new line to type on, and returns the draft that was there."""
        before, self._label, self._draft = self._draft, label, draft
        self._draw()
        return before

    def feed(self, data: bytes) -> None:
        """Takes what the person typed. No bytes mean that the terminal has closed."""
        if self._timer:
            self._timer.cancel()
        if not data:
            self._submit("/exit")
            return
        self._press(self._splitter.feed(data))
        if self._splitter.unfinished and not self._splitter.pasting:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_ESCAPE_SECONDS, lambda: self._press(self._splitter.flush()))

    def _press(self, keys: list[Key]) -> None:
        for key in keys:
            match self._decode(key.data):
                case "\r" | "\n" if key.pasted:
                    self._draft += "\n"
                case text if text == "\t" or (text >= " " and text != "\x7f"):
                    self._draft += text
                case _ if key.pasted:
                    pass
                case "\r" | "\n":
                    line, self._draft = self._draft, ""
                    self._submit(line)
                case "\x03" | "\x1b":
                    self._interrupt()
                case "\x04" if not self._draft:
                    self._submit("/exit")
                case "\x7f" | "\b":
                    self._draft = self._draft[:-1]
                case "\x15":
                    self._draft = ""
        self._draw()

    def _draw(self, above: str = "") -> None:
        """Draws the draft on one row, with its end in view, so that one erase clears it."""
        room = max(shutil.get_terminal_size().columns - len(self._label) - 1, 2)
        tail = for_terminal(self._draft[-room:]).replace("\n", "¶").replace("\t", " ")
        if not tail.isascii():
            tail = tail[-(room // 2) :]  # a character may be two columns wide
        write_stdout(f"\r\x1b[K{above}{self._label}{tail}".encode(errors="replace"))
