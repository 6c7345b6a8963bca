"""Unix sockets, and under Wine named pipes."""

import asyncio
import contextlib

import pytest

from cotal.system import sockets
from tests.rig.install import WINDOWS


class Echo:
    def __init__(self):
        self.served = 0

    async def accept(self, reader, writer):
        self.served += 1
        with contextlib.closing(writer):
            writer.write((await reader.readline()).upper())
            await writer.drain()


def call(path, line):
    with sockets.connect(path) as connection:
        connection.sendall(line)
        with connection.makefile("rb") as answer:
            return answer.read()


async def call_in_loop(path, line):
    reader, writer = await sockets.open_streams(path)
    with contextlib.closing(writer):
        writer.write(line)
        return await reader.read()


async def test_many_clients_are_served_even_if_they_come_before_the_server_is_ready(tmp_path):
    path, lines = tmp_path / "socket", [letter * 300_000 + b"\n" for letter in (b"a", b"b", b"c", b"d")]
    listener = sockets.listen(path)
    calls = asyncio.gather(
        *(call_in_loop(path, line) for line in lines), *(asyncio.to_thread(call, path, line) for line in lines)
    )
    await asyncio.sleep(0)
    with contextlib.closing(await sockets.serve(listener, Echo().accept)):
        assert await calls == [line.upper() for line in lines] * 2


async def test_a_socket_that_nobody_listens_on_refuses_and_can_be_taken_over(tmp_path):
    path = tmp_path / "socket"
    with pytest.raises(FileNotFoundError):
        sockets.connect(path)
    sockets.listen(path).close()
    with pytest.raises(ConnectionRefusedError):
        sockets.connect(path)
    with pytest.raises(ConnectionRefusedError):
        await sockets.open_streams(path)
    with sockets.listen(path), contextlib.closing(await sockets.serve(sockets.listen(path), Echo().accept)):
        assert await call_in_loop(path, b"new\n") == b"NEW\n"


@pytest.mark.skipif(not WINDOWS, reason="A Unix socket is kept private by its mode.")
async def test_a_pipe_serves_nobody_without_its_token(tmp_path):
    def call_with(token):
        with open(name, "r+b", buffering=0) as pipe:  # noqa: PTH123
            pipe.write(f"{token}\nhello\n".encode())
            return pipe.read(100)

    echo, path = Echo(), tmp_path / "socket"
    with contextlib.closing(await sockets.serve(sockets.listen(path), echo.accept)):
        name, token = path.read_text().split()
        await asyncio.sleep(0)
        assert await asyncio.to_thread(call_with, "0" * len(token)) == b""
        assert echo.served == 0
        assert await asyncio.to_thread(call_with, token) == b"HELLO\n"
