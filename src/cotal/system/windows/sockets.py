"""A socket is a named pipe. The private file at its path holds two lines: the pipe's name, and a token.

Any user can list the pipes, so a client first sends the token and a newline, and is served only then. The name holds
the server's process id, by which a client knows that nobody else has taken the name over.
"""

import _winapi
import errno
import io
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from ctypes import byref, wintypes
from pathlib import Path
from typing import Any, Self, cast

from cotal.system.windows.api import HANDLE, checked, kernel
from cotal.system.windows.files import put_in_place
from cotal.system.windows.locks import is_locked, locked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import ProactorEventLoop, StreamReader, StreamWriter

UNIX_SOCKETS = False

_LINE_BYTES = 64 << 20
_TOKEN_SECONDS = 60
_RETRY_SECONDS = 0.01


class Listener:
    """It holds its file's lock, so a client can tell a pipe that is not served yet from one that is gone."""

    def __init__(self, path: Path) -> None:
        self.name = rf"\\.\pipe\cotal-{os.getpid()}-{os.urandom(16).hex()}"
        self.token = os.urandom(32).hex().encode() + b"\n"
        draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
        with ExitStack() as stack:
            os.write(stack.enter_context(locked(draft)), f"{self.name}\n".encode() + self.token)
            with suppress(FileNotFoundError):  # a file that is open can be moved aside, but not replaced
                put_in_place(path, old := draft.with_suffix(".old"), replace=True)
                old.unlink()
            put_in_place(draft, path, replace=True)
            self.cleanup = stack.pop_all()

    def close(self) -> None:
        self.cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Connection(io.RawIOBase):
    """A client's end, as much like a socket as a pipe allows. One thread may read while another writes."""

    def __init__(self, name: str) -> None:
        access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
        self.handle = 0
        self.handle = _winapi.CreateFile(name, access, 0, 0, _winapi.OPEN_EXISTING, _winapi.FILE_FLAG_OVERLAPPED, 0)

    def sendall(self, data: bytes) -> None:
        _winapi.WriteFile(self.handle, data, overlapped=True)[0].GetOverlappedResult(True)

    def recv(self, size: int) -> bytes:
        try:
            reading, _ = _winapi.ReadFile(self.handle, size, overlapped=True)
            reading.GetOverlappedResult(True)
        except BrokenPipeError:
            return b""
        return reading.getbuffer() or b""

    def makefile(self, mode: str) -> "io.BufferedReader[Any]":
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if self.handle and not self.closed:
            _winapi.CloseHandle(self.handle)
        super().close()


@contextmanager
def address(path: Path) -> Iterator[str]:
    yield str(path)


def directions(path: Path) -> tuple[str, str]:
    name, token = _read_address(path)
    return name, token.decode().rstrip()


def listen(path: Path) -> Listener:
    return Listener(path)


def connect(path: Path) -> Connection:
    while True:
        name, token = _read_address(path)
        with _unless_busy(), ExitStack() as on_failure:
            connection = on_failure.enter_context(Connection(name))
            _check_server(connection.handle, name)
            connection.sendall(token)
            on_failure.pop_all()
            return connection
        time.sleep(_RETRY_SECONDS)


async def open_streams(path: Path) -> "tuple[StreamReader, StreamWriter]":
    import asyncio

    while True:
        name, token = _read_address(path)
        with _unless_busy(), ExitStack() as on_failure:
            reader, writer = await open_foreign_streams(Path(name))
            on_failure.enter_context(closing(writer))
            if opened := writer.get_extra_info("pipe"):
                _check_server(opened.handle, name)
            writer.write(token)
            on_failure.pop_all()
            return reader, writer
        await asyncio.sleep(_RETRY_SECONDS)


async def open_foreign_streams(path: Path) -> "tuple[StreamReader, StreamWriter]":
    """`path` is the pipe's own name."""
    import asyncio

    loop, reader = _loop(), asyncio.StreamReader(_LINE_BYTES)
    pipe, protocol = await loop.create_pipe_connection(lambda: asyncio.StreamReaderProtocol(reader), str(path))
    return reader, asyncio.StreamWriter(cast(asyncio.WriteTransport, pipe), protocol, reader, loop)


async def serve(
    listener: Listener, accept: "Callable[[StreamReader, StreamWriter], Awaitable[None] | None]"
) -> Listener:
    import asyncio
    from hmac import compare_digest

    async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with ExitStack() as on_failure, suppress(OSError, EOFError):
            on_failure.enter_context(closing(writer))
            token = await asyncio.wait_for(reader.readexactly(len(listener.token)), _TOKEN_SECONDS)
            if compare_digest(token, listener.token):
                on_failure.pop_all()
        if not writer.is_closing() and (serving := accept(reader, writer)):
            await serving

    def new_protocol() -> asyncio.StreamReaderProtocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(_LINE_BYTES), admit)

    for server in await _loop().start_serving_pipe(new_protocol, listener.name):
        listener.cleanup.callback(server.close)
    return listener


def reuse_port(server: socket.socket) -> None:
    """Windows allows that already, and its option of that name would share a port that is in use."""


def _loop() -> "ProactorEventLoop":
    import asyncio

    return cast(asyncio.ProactorEventLoop, asyncio.get_running_loop())


def _read_address(path: Path) -> tuple[str, bytes]:
    name, _, token = path.read_bytes().partition(b"\n")
    if not is_locked(path):
        raise _refused(path)
    return name.decode(), token


@contextmanager
def _unless_busy() -> Iterator[None]:
    """Leaves the block quietly if the pipe is not served yet, or has no free end just now."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, FileNotFoundError) and error.winerror != _winapi.ERROR_PIPE_BUSY:
            raise


def _check_server(handle: int, name: str) -> None:
    pid = wintypes.ULONG()
    checked(kernel.GetNamedPipeServerProcessId(HANDLE(handle), byref(pid)))
    if f"cotal-{pid.value}-" not in name:
        raise _refused(name)


def _refused(where: object) -> OSError:
    return ConnectionRefusedError(errno.ECONNREFUSED, "Nobody listens", str(where))
