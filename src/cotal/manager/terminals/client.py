"""Talking to the holder, and starting it when there is none."""

import asyncio
import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from cotal.manager.terminals import protocol
from cotal.manager.terminals.protocol import Snapshot
from cotal.system import sockets
from cotal.system.services import start_service
from cotal.wire.errors import CotalError
from cotal.wire.terminal import Output, Size
from cotal.workspace.children import python_module

T = TypeVar("T")


@dataclass(frozen=True)
class TerminalHandle:
    """One terminal of the holder that lives in `folder`."""

    folder: Path
    id: str

    async def read(self, offset: int | None) -> Output:
        """Returns the output after `offset`, waiting a while for some. Without an offset, it returns a repaint."""
        return await _request(self.folder, protocol.Read(self.id, offset), Output)

    async def write(self, data: bytes) -> None:
        await _request(self.folder, protocol.Write(self.id, data), type(None))

    async def resize(self, size: Size) -> None:
        await _request(self.folder, protocol.Resize(self.id, size), type(None))

    async def snapshot(self) -> Snapshot:
        return await _request(self.folder, protocol.Snap(self.id), Snapshot)

    async def wait(self) -> Snapshot:
        """Returns when the program and every process that it started have ended."""
        return await _request(self.folder, protocol.Wait(self.id), Snapshot)

    async def stop(self, graceful: bool) -> None:
        """Begins to end the program; `wait` says when it is over."""
        await _request(self.folder, protocol.Stop(self.id, graceful), type(None))

    async def forget(self) -> None:
        """Kills the program if it still runs, and drops its scrollback."""
        await _request(self.folder, protocol.Forget(self.id), type(None))


class Terminals:
    """The holder in `folder`, a private folder that one manager owns. The holder stays while this is open."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._starting = asyncio.Lock()
        self._connection: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._disconnect()

    def __getitem__(self, terminal: str) -> TerminalHandle:
        return TerminalHandle(self._folder, terminal)

    async def pids(self) -> dict[str, int]:
        """Returns the pid of each terminal's program, ended ones included, and none if there is no holder."""
        async with self._starting:
            return await self._reconnect() or {}

    async def prepare(self) -> None:
        """Starts the holder unless it is running."""
        async with self._starting:
            if (self._connection is None or self._connection[0].at_eof()) and await self._reconnect() is None:
                await self._start_holder()

    async def start(self, terminal: str, argv: tuple[str, ...], env: dict[str, str], cwd: Path | str) -> int:
        """Runs a program in a new terminal and returns its pid. The same `terminal` again starts nothing."""
        await self.prepare()
        return await _request(self._folder, protocol.Start(terminal, argv, env, str(cwd)), int)

    async def _reconnect(self) -> dict[str, int] | None:
        """Opens the connection that keeps the holder alive, and returns its pids, or None if there is no holder."""
        try:
            connection = await _connect(self._folder)
        except CotalError:
            return None
        try:
            pids = await _exchange(*connection, protocol.List(), dict[str, int])
        except CotalError:  # it was on its way out
            connection[1].close()
            return None
        self._disconnect()
        self._connection = connection
        return pids

    async def _start_holder(self) -> None:
        self._disconnect()
        holder, log = python_module("cotal.manager.terminals.holder"), self._folder / "holder.log"
        self._connection = await start_service(holder, self._folder / protocol.SOCKET, log)
        if self._connection is None:
            raise CotalError(f"The terminal holder did not start; see {log}.", "internal")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection[1].close()
            self._connection = None


async def _request(folder: Path, request: protocol.Request, result: type[T]) -> T:
    reader, writer = await _connect(folder)
    with closing(writer):
        return await _exchange(reader, writer, request, result)


async def _connect(folder: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        return await sockets.open_streams(folder / protocol.SOCKET)
    except (FileNotFoundError, ConnectionError) as error:
        raise _holder_gone() from error


async def _exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: protocol.Request, result: type[T]
) -> T:
    # The standard library can carry a variable or a path that is not UTF-8, which msgspec refuses.
    writer.write(json.dumps(msgspec.to_builtins(request)).encode() + b"\n")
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
