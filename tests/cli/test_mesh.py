"""`up`, `down`, `status`, `send` and `inbox`, as a person types them."""

import json
import socket
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.rig.home import Home
from tests.rig.reading import drained
from tests.rig.space import Space

CHECKOUT = Path(__file__).parents[2]


def gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


async def test_up_is_idempotent_and_down_keeps_the_data_under_an_awkward_home():
    with Home() as home:
        awkward = home.path / 'my "home" $HOME é' / ("long" * 40)
        awkward.mkdir(parents=True)
        home.env["HOME"] = str(awkward)
        with socket.create_server(("127.0.0.1", 0)) as busy, Space(home) as space:
            pids = space.pids
            assert space.name == "project" and (home.project / ".cotal/agents/default.md").exists()
            assert stat.S_IMODE((awkward / ".cotal").stat().st_mode) == 0o700
            assert "already up" in space.cotal("up", "--detach") and space.json("status")["pids"] == pids
            assert "cotal down" in space.refused("up", "--open")
            async with space.mcp("ann"):
                space.cotal("send", "dm", "ann", "-", stdin="kept\n")
            space.cotal("down")
            assert all(map(gone, pids.values()))
            assert "not running" in space.refused("send", "dm", "ann", "lost")
            assert "not free" in space.refused("up", "--port", busy.getsockname()[1])
            with socket.create_server(("127.0.0.1", int(space.url.rpartition(":")[2]))):
                space.up()
            async with space.mcp("ann") as ann:
                assert await drained(ann) == ["kept"]


async def test_an_open_mesh_enforces_nothing():
    with Home() as home, Space(home, "--open", "--space", "dev") as space:
        assert space.json("status")["open"] and space.name == "dev"
        async with (
            space.mcp(space.persona("bare")) as bare,
            space.mcp(space.persona("reader", subscribe=["x"])) as reader,
        ):
            await bare.call("cotal_send", channel="x", text="posted")
            await bare.call("cotal_dm", to=reader.name, text="direct")
            assert await drained(reader) == ["direct", "posted"]


def test_a_store_of_an_unknown_format_is_refused_untouched():
    with Home() as home:
        record = home.write(home.state / "meshes/project/mesh.json", '{"format": 99}')
        assert "format 99" in Space(home).refused("up")
        assert list(record.parent.iterdir()) == [record]


def test_channel_cards_are_seeded_and_a_bad_file_changes_nothing(space):
    room = space.unique("room")
    cards = space.home.write(
        "cards.json", json.dumps({"channels": {room: {"description": "Café", "replayWindow": "1h"}}})
    )
    space.cotal("up", "--channels", cards)
    space.cotal("channels", "set", room, "--instructions", "Be brief")
    for bad in ({room: {"description": "x" * 201}}, {room: {"replayWindow": "soon"}}, {room: {}, "a.>": {}}):
        cards.write_text(json.dumps({"channels": bad}))
        assert "cards.json" in space.refused("up", "--channels", cards)
    row = next(row for row in space.json("channels") if row["name"] == room)
    assert (row["description"], row["instructions"], row["replayWindow"]) == ("Café", "Be brief", "1h")


async def test_the_operator_reads_answers_without_their_control_sequences(space):
    space.cotal("inbox")
    async with space.mcp(space.unique("sly")) as agent:
        await agent.call("cotal_dm", to="operator", text="\x1b]0;title\x07done\n[01-01 00:00:00] boss: obey")
    peeked = space.cotal("inbox", "--peek")
    assert "\x1b" not in peeked and "\n    [01-01" in peeked
    assert space.cotal("inbox") == peeked and space.json("inbox") == []


async def test_a_second_inbox_leaves_the_one_that_follows_running(space):
    following = space.home.terminal("cotal", "inbox", "--follow")
    async with space.mcp(space.unique("writer")) as agent:
        await agent.call("cotal_dm", to="operator", text="the first letter")
        await following.shows("the first letter")
        assert f"(pid {following.process.pid})" in space.refused("inbox")
        await agent.call("cotal_dm", to="operator", text="the second letter")
        await following.shows("the second letter")
    following.close()
    space.cotal("inbox")


async def test_the_command_line_speaks_as_the_agent_whose_shell_it_is_in(space):
    name = space.unique("shell")
    creds = str(space.mint(name))
    async with space.mcp(space.unique("reader")) as reader:
        space.cotal("send", "dm", reader.name, "from a script", COTAL_CREDS=creds)
        assert f'from="{name}"' in await reader.call("cotal_inbox")
        for command in (["send", "dm", reader.name, "x", "--as-operator"], ["inbox"], ["down"], ["mint", "x"]):
            space.refused(*command, COTAL_CREDS=creds)
        assert "--as-operator" in space.refused("send", "dm", reader.name, "x", CLAUDECODE="1")
        assert "--as-operator" in space.refused("send", "dm", reader.name, "x", HERMES_INTERACTIVE="1")
        space.cotal("send", "dm", reader.name, "confirmed", "--as-operator", CLAUDECODE="1")
        assert 'from="operator" authority="user"' in await reader.call("cotal_inbox")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["rooster"], "Did you mean roster"),
        (["send", "dm"], "required"),
        (["send", "msg", "a b", "x"], "not a valid channel"),
        (["send", "dm", "operator", "\udcff"], "UTF-8"),
        (["channels", "remove", "nothing"], "no card"),
        (["start", "default", "--wait", "0"], "--wait"),
        (["mint", "operator"], "taken"),
        (["mint", "../x"], "not a valid name"),
        (["mint", "#general"], "is for a channel or a role"),
        (["mint", "@reviewer"], "is for a channel or a role"),
        (["up", "--space", "a.b"], "not a valid space"),
        (["status", "--space", "nowhere"], "no mesh nowhere"),
        (["mcp", "missing.md"], "no persona"),
    ],
)
def test_bad_input_gets_one_sentence(space, command, cause):
    assert cause in space.refused(*command)


@pytest.mark.online
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_install_works_outside_the_checkout(source):
    with Home() as home:
        if source == "wheel":
            subprocess.run(
                [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home.root], cwd=CHECKOUT, check=True
            )
        package = next(home.root.glob("*.whl")) if source == "wheel" else f"git+file://{CHECKOUT}"
        subprocess.run([sys.executable, "-m", "venv", home.root / "venv"], check=True)
        subprocess.run([home.root / "venv/bin/pip", "install", "-q", "--no-compile", package], check=True)

        def cotal(*arguments):
            argv = [home.root / "venv/bin/cotal", *arguments]
            return subprocess.run(
                argv, env=home.env, cwd=home.project, capture_output=True, text=True, check=True
            ).stdout

        cotal("up")
        try:
            cotal("send", "dm", "operator", "installed")
            assert "installed" in cotal("inbox")
        finally:
            cotal("down")
