"""The official MCP SDK, as the client of every tool, over both of its handshakes."""

import pytest
from mcp import Client, StdioServerParameters

from cotal.tools.catalog import TOOLS
from tests.rig.space import COTAL
from tests.rig.standin import standin_space


@pytest.fixture(scope="module")
def space():
    with standin_space() as space:
        yield space


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_sdk_drives_every_tool(space, mode):
    room, role, helper = map(space.unique, ("room", "role", "helper"))
    name = space.persona(
        "sdk", role=role, model="opus", allowSubscribe=[room], allowPublish=[room], capabilities=["spawn", "run"]
    )
    server = StdioServerParameters(command=COTAL, args=["mcp", name], env=space.home.env, cwd=space.home.project)
    script = [
        ("cotal_join", {"channel": room}, "Joined"),
        ("cotal_orientation", {}, "Model: opus"),
        ("cotal_status", {"activity": "testing", "attention": "dnd"}, "Status: idle (testing). Attention: dnd."),
        ("cotal_status", {}, "Status: idle (testing). Attention: dnd."),
        ("cotal_roster", {}, f"{name} ({role}, you): idle; testing"),
        ("cotal_send", {"text": "hello"}, f"Sent to #{room}"),
        (
            "cotal_dm",
            {"to": name, "text": "to myself"},
            f"for {name} (recipient was idle at send; delivery not confirmed).",
        ),
        ("cotal_anycast", {"role": role, "text": "a job"}, "(1 holders online at send; delivery not confirmed)."),
        ("cotal_inbox", {"peek": True}, "to myself"),
        ("cotal_inbox", {}, "a job"),
        ("cotal_channel_info", {"channel": room}, "not in the channel registry"),
        ("cotal_channel_mode", {"channel": room, "mode": "quiet"}, "is quiet"),
        ("cotal_channels", {}, f"#{room} (subscribed, replay on, quiet)"),
        ("cotal_reconnect", {}, "Reconnected ✓"),
        ("cotal_connection_status", {}, '"lastDrainedAt"'),
        ("cotal_search", {"query": "hello", "channel": room}, "hello"),
        ("cotal_leave", {"channel": room}, "Left"),
        ("cotal_persona", {"name": helper, "prompt": "print ready"}, helper),
        ("cotal_personas", {"name": helper}, "print ready"),
        ("cotal_spawn", {"name": helper}, helper),
        ("cotal_ask", {"to": helper, "text": "there?"}, f"{helper} heard: there?"),
        ("cotal_receipts", {"to": helper}, "answered"),
        ("cotal_despawn", {"name": helper}, helper),
        ("cotal_worktree", {"verb": "list"}, "no worktrees"),
        ("cotal_task", {"verb": "add", "text": "Later"}, "Added T"),
        ("cotal_claim", {"paths": [f"{name}.py"]}, "Claimed 1 path"),
        ("cotal_run", {"verb": "start", "source": 'log("hi")'}, "run-"),
        ("cotal_describe", {"endpoint": "registry"}, "history"),
        ("cotal_invoke", {"endpoint": "registry", "command": "channels"}, room),
        ("cotal_docs", {"page": "limits"}, "# Limits"),
        ("cotal_feedback", {"origin": "agent", "type": "praise", "summary": "It works"}, "feedback"),
    ]
    async with Client(server, mode=mode) as client:
        assert client.protocol_version == ("2026-07-28" if mode == "auto" else "2025-11-25")
        listed = [tool.name for tool in (await client.list_tools()).tools]
        assert listed == [tool.name for tool in TOOLS]
        for tool, arguments, expected in script:
            result = await client.call_tool(tool, arguments)
            assert not result.is_error and expected in result.content[0].text, (tool, result)
        unassigned = await client.call_tool("cotal_yield", {"status": "done"})
        assert unassigned.is_error and "turn" in unassigned.content[0].text
        unasked = await client.call_tool("cotal_answer", {"id": "nothing", "value": 1})
        assert unasked.is_error and "none has asked you" in unasked.content[0].text
        assert {"cotal_yield", "cotal_answer", *(tool for tool, _, _ in script)} == set(listed)
        for tool in listed:
            result = await client.call_tool(tool, {"owner": "local", "actor": "operator"})
            assert result.is_error and "no argument 'owner', 'actor'" in result.content[0].text
