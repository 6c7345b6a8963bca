import asyncio
import contextlib
import json
import os
import signal
from functools import partial

import pytest

from cotal import __version__
from cotal.mesh import endpoints
from cotal.mesh.client import connect
from cotal.wire import manager
from cotal.wire.commands import PROTOCOL, Nothing
from cotal.wire.errors import CotalError
from tests.rig.git import Repository
from tests.rig.space import eventually
from tests.rig.standin import ask, use_tool

pytestmark = pytest.mark.slow


async def launch_of(name):
    return json.loads(await ask(name, "launch"))


async def test_after_down_each_agent_comes_back_as_it_was_with_its_mail_and_its_pause(own_team):
    team = own_team
    lead, worker = team.persona("lead", capabilities=["spawn"]), team.persona("worker")
    second = f"{worker}_2"
    team.cotal("start", lead, "--model", "large", "--prompt", "Begin.", "--opt", "depth=3")
    for _ in range(2):
        await use_tool(lead, "cotal_spawn", name=worker)
    await ask(lead, "spend 1200")
    before, first = {row["name"]: row for row in team.json("ps")}, await launch_of(lead)
    team.cotal("pause", "--all")
    team.cotal("send", "dm", second, "Sent before.")
    team.cotal("down")

    assert f"3 agents can be resumed ({lead}, {worker}, {second})" in team.cotal("up")
    team.cotal("send", "dm", second, "Sent meanwhile.")
    twice = await asyncio.gather(*(asyncio.to_thread(team.cotal, "resume", second) for _ in range(2)))
    assert sorted(said.split()[0] for said in twice) == ["Resumed", second]
    assert team.cotal("resume", "--all").count("with its conversation") == 2
    assert "can be resumed" not in team.cotal("up")
    assert {row["health"] for row in team.json("roster")} == {"paused"}
    assert team.cotal("ps").count(" paused") == 3 and all(row["paused"] for row in team.json("ps"))
    team.cotal("unpause", "--all")

    spec = (await launch_of(lead))["spec"]
    assert (spec["model"], spec["options"], spec.get("prompt")) == ("large", {"depth": "3"}, None)
    assert spec["resume"] == {"session": f"session-{first['pid']}", "fork": False}
    await ask(second, "Are you there?")
    heard = [message["text"] for message in team.json("inbox")]
    assert heard == [f"{second} heard: Sent before.", f"{second} heard: Sent meanwhile."]
    after = {row["name"]: row for row in team.json("ps", "--all")}
    assert [(row["id"], row["parent"]) for row in before.values()] == [
        (after[name]["id"], after[name]["parent"]) for name in before
    ]
    await ask(lead, "spend 34")
    assert "1,234" in team.cotal("ps")


async def test_an_agent_from_the_persons_terminal_comes_back_unless_it_ended_by_itself_or_still_runs(own_team):
    team = own_team
    name, terminals = team.persona("driver"), []
    for _ in range(4):
        terminals.append(team.home.terminal("cotal", "spawn", name))
        await terminals[-1].shows("has joined")
    killed, hung_up, finished, _ = terminals
    pid = (await launch_of(name))["pid"]
    killed.process.kill()
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    hung_up.process.send_signal(signal.SIGHUP)
    team.cotal("send", "dm", f"{name}_3", "exit 0")
    for terminal in (killed, hung_up, finished):
        await terminal.exited()
    team.cotal("down")
    assert f"2 agents can be resumed ({name}, {name}_2)" in team.cotal("up")
    team.cotal("resume", "--all")
    assert (await launch_of(name))["spec"]["resume"]["session"] == f"session-{pid}"
    assert await ask(f"{name}_2", "Back?") == f"{name}_2 heard: Back?"


async def test_a_launch_in_the_persons_terminal_goes_on_with_a_stopped_agents_conversation(own_team):
    team = own_team
    Repository(team.home)
    name = team.persona("driver")
    pid = team.json("start", name)["agent"]["pid"]
    await ask(name, "Are you there?")
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: [row["state"] for row in team.json("ps", "--all")] == ["stopped"])
    assert f"go on with `cotal resume {name}`, or add --fresh" in team.refused("spawn", name, "--worktree")
    terminal = team.home.terminal("cotal", "spawn", name)
    assert "Reopening the last conversation" in await terminal.shows("has joined")
    assert (await launch_of(name))["spec"]["resume"] == {"session": f"session-{pid}", "fork": False}
    assert team.json("ps", "--all") == []
    assert await ask(name, "Still there?") == f"{name} heard: Still there?"
    team.cotal("send", "dm", name, "exit 0")
    await terminal.exited()


async def test_go_reopens_its_last_conversation_and_names_the_others_that_can_be_resumed(own_team):
    team = own_team
    helper = team.persona("helper")

    async def go(*flags):
        """Runs `cotal go` until its agent exits, and returns its screen and its launch."""
        terminal = team.home.terminal("cotal", "go", *flags)
        screen, launch = await terminal.shows("default has joined"), await launch_of("default")
        team.cotal("send", "dm", "default", "crash")
        await terminal.exited()
        return screen, launch

    team.cotal("start", helper)
    _, first = await go()
    team.cotal("down")
    screen, second = await go()
    assert second["spec"]["resume"] == {"session": f"session-{first['pid']}", "fork": False}
    assert "Reopening the last conversation" in screen and f"1 agent can be resumed ({helper})" in screen
    assert "resume" not in (await go("--fresh"))[1]["spec"]

    pid = team.json("start", "default")["agent"]["pid"]
    team.cotal("down")
    screen, taken_over = await go()
    assert taken_over["spec"]["resume"]["session"] == f"session-{pid}" and f"resumed ({helper})" in screen
    assert [row["name"] for row in team.json("ps", "--all")] == [helper]


async def test_a_second_go_leaves_the_first_ones_conversation_alone(own_team):
    for name in ("default", "default_2"):
        await own_team.home.terminal("cotal", "go").shows(f"{name} has joined")
    assert "resume" not in (await launch_of("default_2"))["spec"]
    own_team.home.close_terminals()


async def test_no_spawn_drops_a_stopped_agents_conversation(team):
    lead, other = (team.persona("lead", capabilities=["spawn"]) for _ in range(2))
    worker = team.persona("worker")
    for name in (lead, other):
        team.cotal("start", name)
    await use_tool(lead, "cotal_spawn", name=worker)
    pid = (await launch_of(worker))["pid"]
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: team.json("ps", "--all")[-1]["state"] == "stopped")

    assert f"cotal resume {worker}" in team.refused("start", worker)
    async with connect(team.login()) as client:  # as the dashboard's and the console's Start do
        with pytest.raises(CotalError, match="still has its conversation"):
            await client.call(manager.SPAWN, manager.SpawnRequest(persona=worker))
    assert f"Started {worker}_2 " in await use_tool(other, "cotal_spawn", name=worker)
    assert "goes on with an earlier conversation" in await use_tool(lead, "cotal_spawn", name=worker)
    assert (await launch_of(worker))["spec"]["resume"]["session"] == f"session-{pid}"


async def test_a_resume_that_fails_keeps_the_agent_for_another_try(team):
    name = team.persona("frail", "amnesia")
    second = f"{name}_2"
    for _ in range(2):
        team.cotal("start", name)
    team.cotal("send", "dm", second, "crash")
    await eventually(lambda: [row["state"] for row in team.json("ps", "--all")] == ["running", "stopped"])
    failed = team.run("resume", "--all")
    assert failed.returncode == 1 and "no such session" in failed.stderr and "--fresh" in failed.stderr
    assert "is stopped: use `cotal resume`" in team.refused("restart", second)
    assert "in a new conversation" in team.cotal("resume", second, "--fresh")
    assert "No managed agent is named" in team.refused("resume", "nobody")


async def test_restart_waits_for_a_busy_agent_and_not_for_the_others(team):
    busy, idle = team.persona("busy"), team.persona("idle")
    pids = {name: team.json("start", name)["agent"]["pid"] for name in (busy, idle)}
    await ask(busy, "work")
    restart = team.home.terminal("cotal", "restart", "--all")
    await restart.shows(f"Waiting for {busy} to be idle")
    await restart.shows(f"Restarted {idle}")
    assert (await launch_of(busy))["pid"] == pids[busy]
    team.cotal("send", "dm", busy, "rest")
    await restart.shows(f"Restarted {busy}, with its conversation")
    assert not {row["pid"] for row in team.json("ps")} & set(pids.values())


async def test_a_call_under_another_protocol_is_refused_with_both_numbers(team, monkeypatch):
    async with connect(team.login()) as client:
        assert (await client.call(manager.PS, Nothing())).version == __version__
        monkeypatch.setattr(endpoints, "Request", partial(endpoints.Request, protocol=PROTOCOL + 1))
        with pytest.raises(CotalError, match=f"protocol {PROTOCOL} .* speaks {PROTOCOL + 1}: upgrade the manager"):
            await client.call(manager.PS, Nothing())
