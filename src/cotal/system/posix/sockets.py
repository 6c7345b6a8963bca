"""The POSIX half of `cotal.system.sockets`."""

import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import Server, StreamReader, StreamWriter

_ADDRESS_BYTES = 103  # macOS's limit, and Linux's is little more
_LINE_BYTES = 64 << 20  # one line can hold a whole model request
_BACKLOG = 1024

Listener = socket.socket
UNIX_SOCKETS = True  # whether a program that knows only those can be talked to


@contextmanager
def address(path: Path) -> Iterator[str]:
    """Gives a name for the socket at `path` that is short enough to use, and is valid until the block ends."""
    if len(os.fsencode(path)) <= _ADDRESS_BYTES:
        yield str(path)
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="cotal-link-", dir="/tmp") as short:
        Path(short, "to").symlink_to(path.parent.absolute())
        yield f"{short}/to/{path.name}"


def directions(path: Path) -> tuple[str, str]:
    """Returns what another maker's program connects to for a socket of ours, and any token that it must send first."""
    return str(path), ""


def listen(path: Path) -> socket.socket:
    """Returns a listening socket that only this user can reach. It takes the place of any that was left there."""
    path.unlink(missing_ok=True)
    with _new_socket() as listener, address(path) as name:
        listener.bind(name)
        path.chmod(0o600)
        listener.listen(_BACKLOG)
    return listener


def connect(path: Path) -> socket.socket:
    """Returns a connection. If nobody listens, it raises FileNotFoundError or ConnectionRefusedError."""
    with _new_socket() as connection, address(path) as name:
        connection.connect(name)
    return connection


async def open_streams(path: Path) -> "tuple[StreamReader, StreamWriter]":
    """Connects as `connect` does, for asyncio."""
    import asyncio

    with address(path) as name:
        return await asyncio.open_unix_connection(name, limit=_LINE_BYTES)


open_foreign_streams = open_streams  # to where another maker's program says that it listens


async def serve(
    listener: socket.socket, accept: "Callable[[StreamReader, StreamWriter], Awaitable[None] | None]"
) -> "Server":
    """Calls `accept` for each connection, until the server that it returns is closed."""
    import asyncio

    return await asyncio.start_unix_server(accept, sock=listener, limit=_LINE_BYTES, backlog=_BACKLOG)


def reuse_port(server: socket.socket) -> None:
    """Lets a TCP server take a port on which only closed connections linger."""
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)


@contextmanager
def _new_socket() -> Iterator[socket.socket]:
    """Gives a socket that is closed only if the block fails."""
    made = socket.socket(socket.AF_UNIX)
    try:
        yield made
    except BaseException:
        made.close()
        raise
