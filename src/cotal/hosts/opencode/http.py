"""Just enough of an HTTP client for OpenCode's server. A general one would double the connector's memory."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from http import HTTPStatus
from typing import Any, TypeVar

import h11
import msgspec

from cotal.wire.errors import Code, CotalError
from cotal.wire.names import quote

T = TypeVar("T")

HOST = "127.0.0.1"
USER = "opencode"


class Http:
    """An HTTP client. Each request has a connection of its own, which costs next to nothing on loopback."""

    def __init__(self, port: int, password: str) -> None:
        self.url = f"http://{HOST}:{port}"
        self._port = port
        self._headers = [
            ("host", f"{HOST}:{port}"),
            ("authorization", "Basic " + base64.b64encode(f"{USER}:{password}".encode()).decode()),
        ]

    async def call(self, method: str, path: str, body: object = None, *, result: type[T]) -> T:
        return msgspec.json.decode(await self.send(method, path, body), type=result)

    async def send(self, method: str, path: str, body: object = None) -> bytes:
        async with self._response(method, path, body) as chunks:
            return await _whole(chunks)

    @asynccontextmanager
    async def events(self, path: str) -> AsyncIterator[AsyncIterator[bytes]]:
        """Yields the data of each server-sent event. Entering waits for the first, after which none is missed."""
        async with self._response("GET", path, None) as chunks:
            stream = event_data(chunks)
            await anext(stream, None)
            yield stream

    @asynccontextmanager
    async def _response(self, method: str, path: str, body: object) -> AsyncIterator[AsyncIterator[bytes]]:
        data = b"" if body is None else msgspec.json.encode(body)
        headers = [*self._headers, ("content-type", "application/json"), ("content-length", str(len(data)))]
        request = h11.Request(method=method, target=path, headers=headers)
        connection = h11.Connection(h11.CLIENT)
        try:
            reader, writer = await asyncio.open_connection(HOST, self._port)
        except OSError as error:
            raise _gone() from error
        with closing(writer):
            writer.write(connection.send(request) + connection.send(h11.Data(data)))
            status = (await _next(connection, reader)).status_code
            chunks = _body(connection, reader)
            if status >= 300:
                said = quote((await _whole(chunks)).decode(errors="replace"), 300)
                code: Code = "not-found" if status == HTTPStatus.NOT_FOUND else "failed-precondition"
                raise CotalError(f"OpenCode answered {method} {path} with {status}: {said}", code)
            yield chunks


async def event_data(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields each event's JSON, which OpenCode puts on one `data:` line."""
    unfinished = bytearray()
    async for chunk in chunks:
        unfinished += chunk
        if b"\n" in chunk:
            *lines, unfinished = unfinished.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    yield bytes(line.removeprefix(b"data:").strip())


async def _next(connection: h11.Connection, reader: asyncio.StreamReader) -> Any:
    try:
        while (event := connection.next_event()) is h11.NEED_DATA:
            connection.receive_data(await reader.read(1 << 16))
    except (ConnectionError, h11.RemoteProtocolError) as error:
        raise _gone() from error
    return event


async def _body(connection: h11.Connection, reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while isinstance(event := await _next(connection, reader), h11.Data):
        yield event.data


async def _whole(chunks: AsyncIterator[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


def _gone() -> CotalError:
    return CotalError("OpenCode's server has stopped; start the agent again.", "unavailable", "unknown")
