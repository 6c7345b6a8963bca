import asyncio
import sys
import tempfile
from pathlib import Path

import msgspec
import pytest

from cotal.hosts.sidecar.processes import LINE_BYTES, Processes
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.tools import listening
from cotal.system import stdio_bridge
from cotal.wire.errors import CotalError


class Text(msgspec.Struct):
    text: str


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        yield Path(short)


async def test_a_conversation_through_the_stdio_relay(folder):
    heard, held, cancelled = [], asyncio.Event(), asyncio.Event()

    async def hold(_):
        held.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async def serve(reader, writer):
        rpc = Rpc.over_lines("the host", reader, writer)
        rpc.on("hold", dict, hold)
        rpc.on("echo", Text, lambda params: params)
        rpc.on("note", Text, lambda params: heard.append(params.text))
        await rpc.serve()

    async with Processes(folder / "log") as processes, listening(folder / "s", serve):
        relay = await processes.piped([sys.executable, "-I", "-S", stdio_bridge.__file__, str(folder / "s")])
        rpc = Rpc.over_lines("the sidecar", relay.stdout, relay.stdin)
        serving = asyncio.create_task(rpc.serve())

        holding = asyncio.create_task(rpc.call("hold", {}, dict))
        await held.wait()
        relay.stdin.write(b"not JSON\n")
        for note in ({"text": "one"}, {"text": 2}, {"text": "three"}):
            await rpc.notify("note", note)
        long = Text("é\n" * (LINE_BYTES // 100))
        assert await rpc.call("echo", long, Text) == long
        assert heard == ["one", "three"]

        with pytest.raises(CotalError, match="the sidecar refused nothing: There is no method"):
            await rpc.call("nothing", {}, dict)
        with pytest.raises(CotalError, match="missing required field `text`"):
            await rpc.call("echo", {}, Text)
        await rpc.notify("notifications/cancelled", {"requestId": 1})
        await cancelled.wait()

        relay.stdin.close()
        await serving
        with pytest.raises(CotalError, match="closed its connection"):
            await holding
