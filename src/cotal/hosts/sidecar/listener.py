"""A unix socket whose connections end with it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

from cotal.hosts.sidecar.processes import LINE_BYTES

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@asynccontextmanager
async def listening(path: Path, serve: Serve) -> AsyncIterator[None]:
    """Run `serve` for each connection. A failure in one is raised here, where asyncio alone would only log it."""
    connections: set[asyncio.Task[None]] = set()

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            await serve(reader, writer)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = tasks.create_task(attend(reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)

    async with asyncio.TaskGroup() as tasks:
        with closing(await asyncio.start_unix_server(accept, path, limit=LINE_BYTES)):
            path.chmod(0o600)
            yield
        for task in connections:
            task.cancel()
