"""Showing an agent's terminal in this one, and typing into it."""

import asyncio
import os
import re
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.terminal import MOST_CELLS, Output, Size

_STDIN, _STDOUT = 0, 1
_INPUT_BYTES = 32 * 1024
_RETRY_SECONDS = 0.5
_FLUSH_SECONDS = 2.0
# Undoes what a full-screen program sets up: keyboard protocols, mouse and focus reports, bracketed paste,
# the alternate screen, the scrolling region, colours and a hidden cursor.
_RESTORE = (
    b"\x1b[<99u\x1b[>4m\x1b[?1;1000;1002;1003;1004;1006;2004;2026;2031l\x1b[?1049l\x1b[r\x1b[0m\x1b[?25h\x1b[999;1H\r\n"
)


class Remote(Protocol):
    """A terminal somewhere else: behind the holder's socket, or behind a manager on the mesh."""

    async def read(self, offset: int | None) -> Output: ...
    async def write(self, data: bytes) -> None: ...
    async def resize(self, size: Size) -> None: ...


def detach_key(name: str) -> re.Pattern[bytes]:
    """Every way in which a terminal may send a key such as `ctrl-]`, once a program has changed its keyboard mode."""
    match = re.fullmatch(r"ctrl-([a-z\\\]^_])", name.lower())
    if not match:
        raise CotalError(f"{quote(name)} is not a detach key: use ctrl- and a letter or one of \\ ] ^ _.")
    code = ord(match[1])
    return re.compile(rb"\x%02x|\x1b\[%d(?::\d*)*;5(?::1)?u|\x1b\[27;5;%d~" % (code & 0x1F, code, code))


async def attach(remote: Remote, detach: re.Pattern[bytes] | None) -> int | None:
    """Return the program's exit status when it ends, or None when the user detaches."""
    if not (os.isatty(_STDIN) and os.isatty(_STDOUT)):
        raise CotalError("Attaching needs a terminal; run it in one, or read the screen with --print.")
    first = await remote.read(None)
    events: asyncio.Queue[bytes | Size | None] = asyncio.Queue()
    with _raw_terminal(), _listening(events, detach) as detached:
        showing = asyncio.create_task(_show(remote, first))
        sending = asyncio.create_task(_send(remote, events))
        try:
            endings: list[asyncio.Future[Any]] = [showing, sending, detached]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if showing.done():
                return showing.result()
            await asyncio.wait([sending], timeout=_FLUSH_SECONDS)  # what was typed just before the detach key
            return sending.result() if sending.done() else None
        finally:
            showing.cancel()
            sending.cancel()
            await asyncio.gather(showing, sending, return_exceptions=True)


async def _show(remote: Remote, output: Output) -> int:
    while True:
        _print(output.data)
        if output.exit is not None:
            return output.exit
        output = await _read_on(remote, output.offset)


async def _read_on(remote: Remote, offset: int | None) -> Output:
    while True:
        try:
            return await remote.read(offset)
        except CotalError as error:
            if not error.may_pass:
                raise
            if offset is not None:
                _notice("reconnecting")
                offset = None  # the repaint covers the notice
            await asyncio.sleep(_RETRY_SECONDS)


async def _send(remote: Remote, events: asyncio.Queue[bytes | Size | None]) -> None:
    while (event := await events.get()) is not None:
        try:
            await (remote.resize(event) if isinstance(event, Size) else remote.write(event))
        except CotalError as error:
            if not error.may_pass:
                raise
            # Keys are never sent twice or late: by then the screen may be asking something else.
            while not events.empty():
                if events.get_nowait() is None:
                    return
            _notice("not connected, so what you typed was dropped")


@contextmanager
def _listening(
    events: asyncio.Queue[bytes | Size | None], detach: re.Pattern[bytes] | None
) -> Iterator[asyncio.Future[None]]:
    loop = asyncio.get_running_loop()
    detached: asyncio.Future[None] = loop.create_future()

    def leave() -> None:
        loop.remove_reader(_STDIN)
        events.put_nowait(None)
        if not detached.done():
            detached.set_result(None)

    def on_keys() -> None:
        try:
            keys = os.read(_STDIN, _INPUT_BYTES)
        except OSError:  # the window was closed
            keys = b""
        found = detach.search(keys) if detach else None
        if typed := keys[: found.start()] if found else keys:
            events.put_nowait(typed)
        if found or not keys:
            leave()

    def on_resize() -> None:
        rows, columns = termios.tcgetwinsize(_STDOUT)
        if min(rows, columns) >= 2:  # a terminal that nobody has sized says 0
            events.put_nowait(Size(min(rows, MOST_CELLS), min(columns, MOST_CELLS)))

    loop.add_reader(_STDIN, on_keys)
    loop.add_signal_handler(signal.SIGWINCH, on_resize)
    loop.add_signal_handler(signal.SIGTERM, leave)
    on_resize()
    try:
        yield detached
    finally:
        loop.remove_reader(_STDIN)
        loop.remove_signal_handler(signal.SIGWINCH)
        loop.remove_signal_handler(signal.SIGTERM)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN)
    try:
        yield
    finally:
        if os.isatty(_STDIN):  # not once the window has been closed
            _print(_RESTORE)
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, before)


def _notice(text: str) -> None:
    _print(f"\r\n\x1b[0;7m cotal: {text} \x1b[0m\r\n".encode())


def _print(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
