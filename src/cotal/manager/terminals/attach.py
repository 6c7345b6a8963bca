"""Showing an agent's terminal in this one, and typing into it."""

import asyncio
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Protocol

from cotal.mesh.nursery import first_of
from cotal.system import console, signals
from cotal.wire.errors import CotalError
from cotal.wire.keyboard import Key, KeySplitter, control_chord
from cotal.wire.names import quote
from cotal.wire.terminal import MOST_CELLS, Output, Size

_RETRY_SECONDS = 0.5
_FLUSH_SECONDS = 2.0
_ESCAPE_SECONDS = 0.05  # how long the rest of a sequence may take, before its start counts as the Esc key
_PASTE_SECONDS = 2.0  # a paste whose end never comes must not disable the detach key
# Undoes what a full-screen program sets up: keyboard protocols (each of the two screens has its own), mouse, focus
# and size reports, bracketed paste, the keypad, the alternate screen, the scrolling region, colours and the cursor.
_RESET = (
    b"\x1b[<99u\x1b[>4m\x1b[?1;9;1000;1002;1003;1004;1005;1006;1015;1016;2004;2026;2031;2048;9001l\x1b>"
    b"\x1b[?1049l\x1b[<99u\x1b[r\x1b[0m\x1b[?7;25h\x1b[999;1H\r\n"
)

Leave = Literal["detach", "suspend"]
Input = bytes | Size | Leave


class RemoteTerminal(Protocol):
    """A terminal somewhere else: behind the holder's socket, or behind a manager on the mesh."""

    async def read(self, offset: int | None) -> Output: ...
    async def write(self, data: bytes) -> None: ...
    async def resize(self, size: Size) -> None: ...


def parse_detach_key(name: str) -> str:
    """Returns the character of a key such as `ctrl-]`."""
    if match := re.fullmatch(r"ctrl-([a-z\\\]^_])", name.lower()):
        return match[1]
    raise CotalError(f"{quote(name)} is not a detach key: use ctrl- and a letter or one of \\ ] ^ _.")


async def attach(remote: RemoteTerminal, detach_key: str | None) -> int | None:
    """Shows the terminal until its program ends, and returns the exit status, or None if the person detaches."""
    if not (os.isatty(0) and os.isatty(1)):
        raise CotalError("Attaching needs a terminal; run it in one, or read the screen with --print.")
    while True:
        first, keyboard = await remote.read(None), _Keyboard(detach_key)
        with keyboard.listening():
            ending = await first_of(_show(remote, first), _send(remote, keyboard.inputs), keyboard.left())
        if ending != "suspend":
            return ending if isinstance(ending, int) else None
        console.suspend()


class _Keyboard:
    """Queues what the person does at this terminal, and keeps back the keys that are not for the agent.

    Ctrl-Z is one of those. A host that gets it stops reading keys until a shell resumes it, and it has no shell.
    """

    def __init__(self, detach_key: str | None) -> None:
        self.inputs: asyncio.Queue[Input] = asyncio.Queue()
        self._detach_key = detach_key
        self._splitter = KeySplitter()
        self._timer: asyncio.TimerHandle | None = None
        self._leaving: asyncio.Future[Leave] = asyncio.get_running_loop().create_future()

    @contextmanager
    def listening(self) -> Iterator[None]:
        signals.on_terminate(lambda _: self._leave("detach"))
        with console.raw_keys(raw_output=True), console.reading_stdin(self._read), console.watching_size(self._resize):
            try:
                yield
            finally:
                if os.isatty(0):  # not once the window has been closed
                    _print(_RESET)

    async def left(self) -> Leave:
        """Returns a while after the person has left, in case what they typed just before cannot be sent."""
        how = await self._leaving
        await asyncio.sleep(_FLUSH_SECONDS)
        return how

    def _read(self, data: bytes) -> None:
        if self._timer:
            self._timer.cancel()
        self._press(self._splitter.feed(data))
        if not data:
            self._leave("detach")
        elif self._splitter.unfinished or self._splitter.pasting:
            seconds = _PASTE_SECONDS if self._splitter.pasting else _ESCAPE_SECONDS
            self._timer = asyncio.get_running_loop().call_later(seconds, self._stop_waiting)

    def _stop_waiting(self) -> None:
        self._press(self._splitter.flush())
        self._splitter.pasting = False

    def _press(self, keys: list[Key]) -> None:
        typed = bytearray()
        leave: Leave | None = None
        for key in keys:
            chord = control_chord(key)
            if chord is None or chord.character not in (self._detach_key, "z"):
                typed += key.data
            elif not chord.released and (chord.character == self._detach_key or console.is_shell_job()):
                leave = "detach" if chord.character == self._detach_key else "suspend"
                break
        if typed:
            self.inputs.put_nowait(bytes(typed))
        if leave:
            self._leave(leave)

    def _resize(self, rows: int, columns: int) -> None:
        if min(rows, columns) >= 2:  # a terminal that nobody has sized says 0
            self.inputs.put_nowait(Size(min(rows, MOST_CELLS), min(columns, MOST_CELLS)))

    def _leave(self, how: Leave) -> None:
        if not self._leaving.done():
            self._leaving.set_result(how)
            self.inputs.put_nowait(how)


async def _show(remote: RemoteTerminal, output: Output) -> int | Leave:
    while True:
        _print(output.data)
        if output.exit is not None:
            return output.exit
        output = await _read_next(remote, output.offset)


async def _read_next(remote: RemoteTerminal, offset: int | None) -> Output:
    while True:
        try:
            return await remote.read(offset)
        except CotalError as error:
            if not error.retryable:
                raise
            if offset is not None:
                _print(_RESET)  # the repaint sets the program's modes again, and keyboard modes would pile up
                _notice("reconnecting")
                offset = None
            await asyncio.sleep(_RETRY_SECONDS)


async def _send(remote: RemoteTerminal, inputs: asyncio.Queue[Input]) -> int | Leave:
    while not isinstance(item := await inputs.get(), str):
        try:
            await (remote.resize(item) if isinstance(item, Size) else remote.write(item))
        except CotalError as error:
            if not error.retryable:
                raise
            # Keys are never sent twice or late: by then the screen may be asking something else.
            while not inputs.empty():
                if isinstance(item := inputs.get_nowait(), str):
                    return item
            _notice("not connected, so what you typed was dropped")
    return item


def _notice(text: str) -> None:
    _print(f"\r\n\x1b[0;7m cotal: {text} \x1b[0m\r\n".encode())


def _print(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
