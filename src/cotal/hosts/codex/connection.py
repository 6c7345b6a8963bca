"""JSON-RPC to an app server, which speaks WebSocket on its unix socket."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from cotal.hosts.sidecar.rpc import Rpc
from cotal.system import sockets


async def dial(path: Path) -> ClientConnection:
    """Waits for the server to listen, which it does not announce."""
    while True:
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            # No pings: they would time out while the person has the job suspended.
            return await connect(
                "ws://localhost/",
                sock=sockets.connect(path),
                proxy=None,
                compression=None,
                max_size=None,
                ping_interval=None,
                open_timeout=None,
                close_timeout=0.2,
            )
        await asyncio.sleep(0.02)


def rpc_over(socket: ClientConnection) -> Rpc:
    async def incoming() -> AsyncIterator[bytes]:
        with contextlib.suppress(ConnectionClosed):
            while True:
                yield await socket.recv(decode=False)

    async def send(data: bytes) -> None:
        try:
            await socket.send(data, text=True)
        except ConnectionClosed as error:
            raise ConnectionResetError from error

    return Rpc("Codex", incoming(), send)
