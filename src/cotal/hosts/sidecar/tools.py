"""The agent's tools on one connection to the sidecar, and the socket that they are served on."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from cotal.inbox.paging import Page
from cotal.mesh.nursery import Nursery
from cotal.system import sockets
from cotal.tools.definition import Call
from cotal.tools.server import Server

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class ToolServer(Server):
    """A host may connect several times, for instance once for each conversation."""

    def delivered(self, call: Call, page: Page) -> None:
        self.session.returned(page)

    async def serve(self, reader: asyncio.StreamReader, listed: asyncio.Event) -> None:
        """Serves until the host hangs up, and sets `listed` once it has asked for the tools."""
        self.listed = listed
        with contextlib.closing(self), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 18):
                self.feed(data)

    def close(self) -> None:
        """Cancels the calls in progress. Nobody would read their results, so they must not clear mail."""
        for request in list(self._running):
            self.cancelled(request)


def relay_variables(path: str) -> dict[str, str]:
    """Tells a plugin how to reach a socket: it connects to COTAL_RELAY, and sends any token as its first line."""
    name, token = sockets.directions(Path(path))
    return {"COTAL_RELAY": name, "COTAL_RELAY_TOKEN": token}


@contextlib.asynccontextmanager
async def listening(path: Path, serve: Serve) -> AsyncIterator[None]:
    """Runs `serve` for each connection. Only this user can connect."""

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            await serve(reader, writer)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nursery.start(attend(reader, writer))

    async with Nursery() as nursery:
        with contextlib.closing(await sockets.serve(sockets.listen(path), accept)):
            yield
