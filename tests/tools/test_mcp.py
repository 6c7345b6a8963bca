"""The MCP server, under the official SDK and under a client that misbehaves."""

import asyncio
import json
import signal
import subprocess
import sys

from cotal.tools.catalog import INSTRUCTIONS, tools_for
from cotal.tools.protocol import LINE_BYTES, ToolListing
from cotal.wire.rights import Rights
from tests.rig.home import Home
from tests.rig.reading import drained
from tests.rig.space import Space


async def test_refusals_name_the_accepted_arguments(space):
    async with space.mcp(space.unique("strict")) as server:
        assert "It takes no arguments" in await server.refused("cotal_roster", x=1)
        assert "It accepts only to, text, replyTo" in await server.refused("cotal_dm", to="a", text="b", caller="c")
        assert "missing required field `text`" in await server.refused("cotal_dm", to="a")
        assert "`peek`" in await server.refused("cotal_inbox", peek="yes")
        assert "empty" in await server.refused("cotal_dm", to=server.name, text=" ")
        assert (await server.request("tools/call", name="cotal_spawn"))["error"]["code"] == -32602
        assert "cotal_spawn" not in await server.call("cotal_orientation")


async def test_garbage_on_stdin_gets_an_error_and_ends_nothing(space):
    async with space.mcp(space.unique("sturdy")) as server:
        for garbage in (b"not json", b"\xff\xfe", b"[]", b"[" * 100_000, b'{"method": 1}', b"x" * (LINE_BYTES + 1)):
            server.process.stdin.write(b"\r\n" + garbage + b"\n")
            assert (await server.unasked.get())["error"]["code"] in (-32700, -32600)
        assert (await server.request("no/such"))["error"]["code"] == -32601
        assert (await server.request("tools/call", name="cotal_inbox", arguments=[]))["error"]["code"] == -32602
        assert (await server.request("tools/list", cursor="next"))["error"]["code"] == -32602
        unknown = {"io.modelcontextprotocol/protocolVersion": "2999-01-01"}
        assert (await server.request("tools/call", name="cotal_inbox", _meta=unknown))["error"]["code"] == -32022
        assert (await server.request("ping"))["result"] == {}
        assert "No new messages" in await server.call("cotal_inbox")


async def test_a_cancelled_read_clears_nothing_and_concurrent_reads_share_nothing(space):
    async with space.mcp(space.unique("reader")) as server:
        await server.call("cotal_dm", to=server.name, text="survives")
        server.signal(signal.SIGSTOP)
        server.write(id="read", method="tools/call", params={"name": "cotal_inbox"})
        server.write(method="notifications/cancelled", params={"requestId": "read"})
        server.signal(signal.SIGCONT)
        assert await drained(server) == ["survives"] and server.unasked.empty()

        sent = [f"{number:02}" * 4_000 for number in range(20)]
        await asyncio.gather(*(server.call("cotal_dm", to=server.name, text=text) for text in sent))
        pages = await asyncio.gather(*(drained(server) for _ in range(4)))
        assert sorted(text for page in pages for text in page) == sent


async def test_without_a_mesh_the_tools_say_so_and_join_once_there_is_one():
    with Home() as home:
        space = Space(home)
        async with space.mcp("early", joined=False) as server:
            assert "cotal up" in await server.refused("cotal_roster")
            status = json.loads(await server.call("cotal_connection_status"))
            assert status["state"] == "disconnected" and "cotal up" in status["connectionIssue"]
            assert "Reconnect failed, still retrying automatically" in await server.refused("cotal_reconnect")
            with space:
                assert "early (you)" in await server.call("cotal_roster")


def test_the_tools_fit_the_context_budget():
    def cost(tools):
        entries = [
            {key: entry[key] for key in ("name", "description", "inputSchema")}
            for entry in ToolListing(tools).entries()
        ]
        return len((INSTRUCTIONS + json.dumps(entries, separators=(",", ":"), ensure_ascii=False)).encode())

    every = tools_for(Rights("admin"))
    assert cost([tool for tool in every if tool.core]) <= 4_000
    assert cost(every) <= 14_000


def test_listing_tools_imports_neither_asyncio_nor_nats():
    code = "import sys, cotal.cli.mcp; print(*{'asyncio', 'nats', 'ruamel', 'rich', 'nacl'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
