"""Talking to the holder, and starting it when there is none."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import msgspec

from cotal.manager.terminals import protocol
from cotal.manager.terminals.protocol import Snapshot
from cotal.wire.errors import CotalError
from cotal.wire.terminal import Output, Size
from cotal.workspace.children import python_module

T = TypeVar("T")

_SOCKET = "holder.sock"
_SOCKET_PATH_BYTES = 103


@dataclass(frozen=True)
class HeldTerminal:
    """One terminal of the holder that lives in `folder`."""

    folder: Path
    id: str

    async def read(self, offset: int | None) -> Output:
        """The output after `offset`, waiting a while for some. Without an offset, a repaint."""
        return await _ask(self.folder, protocol.Read(self.id, offset), Output)

    async def write(self, data: bytes) -> None:
        await _ask(self.folder, protocol.Write(self.id, data), type(None))

    async def resize(self, size: Size) -> None:
        await _ask(self.folder, protocol.Resize(self.id, size), type(None))

    async def snapshot(self) -> Snapshot:
        return await _ask(self.folder, protocol.Snap(self.id), Snapshot)

    async def wait(self) -> Snapshot:
        """Return when the program and every process that it started have ended."""
        return await _ask(self.folder, protocol.Wait(self.id), Snapshot)

    async def stop(self, graceful: bool) -> None:
        """Begin to end the program; `wait` says when it is over."""
        await _ask(self.folder, protocol.Stop(self.id, graceful), type(None))

    async def forget(self) -> None:
        """Kill the program if it still runs, and drop its scrollback."""
        await _ask(self.folder, protocol.Forget(self.id), type(None))


class Terminals:
    """The holder in `folder`, a private folder that one manager owns. The holder stays while this is open."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._starting = asyncio.Lock()
        self._kept: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._let_go()

    def __getitem__(self, terminal: str) -> HeldTerminal:
        return HeldTerminal(self._folder, terminal)

    async def pids(self) -> dict[str, int]:
        """The program's pid for each terminal, ended ones included. Empty when there is no holder."""
        async with self._starting:
            return await self._keep() or {}

    async def prepare(self) -> None:
        async with self._starting:
            if (self._kept is None or self._kept[0].at_eof()) and await self._keep() is None:
                await self._start_holder()

    async def start(self, terminal: str, argv: tuple[str, ...], env: dict[str, str], cwd: Path | str) -> int:
        """Run a program in a new terminal and return its pid. The same `terminal` again starts nothing."""
        await self.prepare()
        return await _ask(self._folder, protocol.Start(terminal, argv, env, str(cwd)), int)

    async def _keep(self) -> dict[str, int] | None:
        try:
            connection = await _connect(self._folder)
        except CotalError:
            return None
        try:
            pids = await _exchange(*connection, protocol.List(), dict[str, int])
        except CotalError:  # it was on its way out
            connection[1].close()
            return None
        self._let_go()
        self._kept = connection
        return pids

    async def _start_holder(self) -> None:
        (self._folder / _SOCKET).unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, (self._folder / "holder.log").open("ab") as log:
            with _address(self._folder) as address:
                listener.bind(address)
            (self._folder / _SOCKET).chmod(0o600)
            listener.listen()
            # Connected before it starts, so that it leaves again even if we are killed this instant.
            self._let_go()
            self._kept = await _connect(self._folder)
            starter = await asyncio.create_subprocess_exec(
                *python_module("cotal.manager.terminals.holder"),
                stdin=listener.fileno(),
                stdout=log,
                stderr=log,
                cwd=self._folder,
                start_new_session=True,
            )
        if await starter.wait():
            raise CotalError(f"The terminal holder did not start; see {log.name}.", "internal")

    def _let_go(self) -> None:
        if self._kept:
            self._kept[1].close()
            self._kept = None


async def _ask(folder: Path, request: protocol.Request, result: type[T]) -> T:
    reader, writer = await _connect(folder)
    with closing(writer):
        return await _exchange(reader, writer, request, result)


async def _connect(folder: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        with _address(folder) as address:
            return await asyncio.open_unix_connection(address, limit=protocol.LINE_BYTES)
    except (FileNotFoundError, ConnectionError) as error:
        raise _holder_gone() from error


async def _exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: protocol.Request, result: type[T]
) -> T:
    writer.write(msgspec.json.encode(request) + b"\n")
    try:
        line = await reader.readuntil()
    except (ConnectionError, asyncio.IncompleteReadError) as error:
        raise _holder_gone() from error
    done: Any = protocol.Done
    reply: protocol.Done[T] | protocol.Refused = msgspec.json.decode(line, type=done[result] | protocol.Refused)
    if isinstance(reply, protocol.Refused):
        raise CotalError(reply.message, reply.code)
    return reply.value


def _holder_gone() -> CotalError:
    return CotalError("The terminal holder is gone, and its agents with it; see cotal ps.", "not-found")


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A path to the socket that is short enough to bind or connect to, however deep the folder lies."""
    if len(os.fsencode(folder / _SOCKET)) <= _SOCKET_PATH_BYTES:
        yield str(folder / _SOCKET)
        return
    with TemporaryDirectory(dir="/tmp") as short:
        Path(short, "to").symlink_to(folder.absolute())
        yield f"{short}/to/{_SOCKET}"
