"""Killed daemons, lost terminals, and what is left after many agents."""

import asyncio
import contextlib
import random
import signal
import subprocess

import psutil
import pytest

import cotal
from cotal.mesh.client import connect
from cotal.system.locks import running_pid
from cotal.wire import manager
from cotal.wire.errors import CotalError
from cotal.wire.names import MANAGER_ID
from tests.manager.screens import is_live, processes
from tests.rig.space import COTAL, eventually
from tests.rig.standin import ask, use_tool

pytestmark = pytest.mark.slow


def pids(team):
    return {agent["name"]: agent["pid"] for agent in team.json("ps")}


def holder_pid(team):
    return running_pid(team.state / "managers/local.manager/holder.pid")


def launch_folders(team):
    return list(team.home.path.glob(".cotal/launches/*"))


async def start(team, persona, count):
    async with connect(team.login()) as client:
        request = manager.SpawnRequest(persona=persona, wait=120)
        return [s.agent for s in await asyncio.gather(*(client.call(manager.SPAWN, request) for _ in range(count)))]


async def test_busy_agents_and_an_attached_operator_outlive_a_killed_daemon(own_team):
    team = own_team
    first, second, third, *_ = [agent.name for agent in await start(team, team.persona("busy", "keys"), 5)]
    before = pids(team)
    for name in before:
        await ask(name, "work")
    watching = team.home.terminal("cotal", "attach", first)
    await watching.shows("has joined")

    team.kill("daemon")
    assert "No manager is reachable" in team.refused("ps")
    watching.type("lost\r")
    await watching.shows("what you typed was dropped")
    psutil.Process(before.pop(third)).kill()
    team.up()

    await eventually(lambda: pids(team) == before)
    assert {agent["status"] for agent in team.json("ps")} == {"working"}
    watching.type("back\r")
    await watching.shows("typed back")
    assert "typed lost" not in watching.screen
    team.cotal("stop", second)
    assert not is_live(before[second])


async def test_down_stops_agents_even_without_a_daemon_and_a_lost_holder_leaves_nothing(own_team):
    team = own_team
    name = team.persona("worker", "child")
    await start(team, name, 2)
    psutil.Process(holder_pid(team)).kill()
    await eventually(lambda: pids(team) == {})
    assert processes(team) == set(team.pids.values())
    assert f"{name} lost its terminal. `cotal resume {name}`" in await eventually(lambda: team.cotal("inbox", "--peek"))

    team.cotal("start", name, "--fresh")
    team.kill("daemon")
    team.cotal("down")
    assert (processes(team), launch_folders(team)) == (set(), [])
    team.up()
    stopped = {agent["name"]: agent["state"] for agent in team.json("ps", "--all")}
    assert stopped == {name: "stopped", f"{name}_2": "stopped"}
    team.cotal("stop", f"{name}_2")
    assert f"Started {name} " in team.cotal("start", name, "--fresh")
    assert f"Started {name}_2 " in team.cotal("start", name)


@pytest.mark.parametrize("kills", [6, pytest.param(20, marks=pytest.mark.long)])
async def test_killing_the_daemon_at_any_point_of_a_start_never_needs_a_wipe(own_team, kills):
    team, chance = own_team, random.Random(28)
    name, reader = team.persona("worker"), team.persona("reader")
    team.cotal("start", reader)
    team.cotal("stop", reader)
    team.cotal("send", "dm", reader, "kept")

    async def keep_starting(client):
        while True:
            with contextlib.suppress(CotalError):
                spawned = await client.call(manager.SPAWN, manager.SpawnRequest(persona=name))
                await client.call(manager.DESPAWN, manager.Despawn(name=spawned.agent.id))
            await asyncio.sleep(0.02)

    async with connect(team.login()) as client:
        team.kill("daemon")
        for attempt in range(kills):
            with subprocess.Popen(
                [COTAL, "up"], env=team.home.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as up:
                team.pids["daemon"] = await eventually(lambda: running_pid(team.state / "daemon.pid"))
                if attempt % 2:  # in an agent's start-up, and otherwise in the daemon's own
                    await asyncio.to_thread(up.wait)
                starting = asyncio.create_task(keep_starting(client))
                await asyncio.sleep(chance.uniform(0, 0.5) * chance.choice((0.1, 1)))
                team.kill("daemon")
                starting.cancel()
        team.up()
        await eventually(lambda: all(agent["state"] == "running" for agent in team.json("ps")))
        held = {entry.name for entry in await client.directory.entries() if entry.held_by == MANAGER_ID}
    running = pids(team)
    assert held == running.keys()
    assert processes(team) - {holder_pid(team)} == {*team.pids.values(), *running.values()}
    async with cotal.join(reader) as me:
        assert (await me.receive()).text == "kept"
    assert "Started" in team.cotal("start", name, "--fresh")


@pytest.mark.long
async def test_a_hundred_agents_started_and_stopped_leave_no_process_descriptor_or_consumer(own_team):
    team = own_team
    plain, parent = team.persona("plain"), team.persona("parent", "child\nchild")

    async def cycle(client, count):
        childless, parents = await asyncio.gather(start(team, plain, count - 1), start(team, parent, 1))
        agents = childless + parents
        assert {agent.state for agent in agents} == {"running"}
        stops = [manager.Despawn(name=agent.id, graceful=bool(index % 2)) for index, agent in enumerate(agents)]
        await asyncio.gather(*(client.call(manager.DESPAWN, request) for request in stops))

    def counts():
        descriptors = [psutil.Process(pid).num_fds() for pid in (team.pids["daemon"], holder_pid(team))]
        return processes(team), descriptors, len(list(team.state.glob("store/jetstream/*/streams/*/obs/*")))

    async with connect(team.login()) as client:
        await cycle(client, 2)  # starts the holder, and makes the two lasting mailboxes
        team.cotal("ps")
        before = counts()
        assert before[2] > 0
        for _ in range(10):
            await cycle(client, 10)
    with contextlib.suppress(TimeoutError):
        await eventually(lambda: counts() == before)
    assert counts() == before
    assert launch_folders(team) == list(team.state.glob("managers/*/agents/*")) == []
    assert "Traceback" not in (team.state / "daemon.log").read_text()


async def test_a_further_manager_is_pinned_survives_a_kill_and_stops_its_agents_on_interrupt(team):
    name = team.persona("remote", capabilities=["spawn"])

    async def supervise():
        terminal = team.home.terminal("cotal", "supervise", "--name", "second")
        await terminal.shows("The manager manager-second")
        return terminal

    terminal = await supervise()
    assert "already running" in team.refused("supervise", "--name", "second")
    agent = team.json("start", name, "--on", "manager-second")["agent"]
    assert agent["manager"] != MANAGER_ID
    terminal.process.kill()
    await terminal.exited()
    assert agent["manager"] in team.refused("start", name, "--on", "manager-second")

    terminal = await supervise()
    assert pids(team) == {name: agent["pid"]}
    assert f"manager {agent['manager']}" in await use_tool(name, "cotal_spawn", name=team.persona("helper"))
    terminal.process.send_signal(signal.SIGINT)
    assert await terminal.exited() == 0
    assert not is_live(agent["pid"])
