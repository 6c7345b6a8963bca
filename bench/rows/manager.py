"""What the manager adds to a launch, what it costs to keep agents, and how soon they pause and come back."""

import asyncio
import os
import statistics

import psutil

from bench.row import Row, now, timed
from cotal.mesh.client import connect
from cotal.system.locks import running_pid
from cotal.wire import manager
from cotal.wire.limits import MIB
from cotal.wire.names import MANAGER_ID
from tests.rig import claude, standin
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.space import Space, eventually

TEAM = 20


async def start(client, persona, count=1):
    """Milliseconds from the request until all have joined, and the agents."""
    began = now()
    request = manager.SpawnRequest(persona=persona, wait=120)
    agents = [s.agent for s in await asyncio.gather(*(client.call(manager.SPAWN, request) for _ in range(count)))]
    assert {agent.state for agent in agents} == {"running"}
    return (now() - began) * 1000, agents


async def stop(client, agents):
    await asyncio.gather(*(client.call(manager.DESPAWN, manager.Despawn(name=agent.id)) for agent in agents))


async def bare_claude_ms(home):
    """Times Claude Code's start until its prompt is on the screen, with nothing of Cotal's."""
    began = now()
    await home.terminal("claude").shows("for shortcuts")
    took = (now() - began) * 1000
    home.close_terminals()
    return took


def resident_mb(space):
    pids = (space.pids["daemon"], running_pid(space.state / "managers" / MANAGER_ID / "holder.pid"))
    return sum(psutil.Process(pid).memory_info().rss for pid in pids) / MIB


async def echo_ms(client, agent, rounds):
    """Times a typed line's way through the manager to the agent, and its answer's way back."""
    times = []
    offset = (await client.call(manager.READ, manager.ReadTerminal(name=agent.id))).offset
    for _ in range(rounds):
        await asyncio.sleep(0.02)
        began, seen = now(), b""
        await client.call(manager.INPUT, manager.TypeKeys(name=agent.id, data=b"x\r"))
        while b"typed x" not in seen:
            output = await client.call(manager.READ, manager.ReadTerminal(name=agent.id, offset=offset))
            seen, offset = seen + output.data, output.offset
        times.append((now() - began) * 1000)
    return statistics.median(times)


async def pause_ms(space, client, count, rounds):
    """Times the whole command, which returns once every connector has said that it is paused."""
    _, agents = await start(client, space.persona("light"), count)
    times = []
    for _ in range(rounds):
        began = now()
        rows = space.json("pause", "--all")
        times.append((now() - began) * 1000)
        assert [row["heard"] for row in rows] == [True] * count
        space.cotal("unpause", "--all")
    await stop(client, agents)
    return statistics.median(times)


async def start_and_resume_ms(space, client, model, count):
    """Times starts and resumes. Each agent has had a turn, so there is a conversation to reopen."""
    started, agents = await start(client, space.persona("real", agent="claude"), count)
    for agent in agents:
        space.cotal("send", "dm", agent.name, f"Hello, {agent.id}.")
        await model.default.saw(f"Hello, {agent.id}.")

    async def at_rest():
        presences = [await client.directory.presence(agent.id) for agent in agents]
        return all(one.status == "idle" and one.tokens for one in presences)

    await eventually(at_rest)
    space.cotal("down")
    space.up()
    async with connect(space.login()) as client:
        began = now()
        requests = (manager.ResumeRequest(name=agent.id, wait=120) for agent in agents)
        back = await asyncio.gather(*(client.call(manager.RESUME, request) for request in requests))
        resumed = (now() - began) * 1000
        assert all(one.reopened and one.agent.state == "running" for one in back)
        await stop(client, agents)
    return started, resumed


async def day_rows(small):
    crowd, team, rounds = (3, 2, 1) if small else (50, 10, 3)
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        standin.configure(home)
        with Space(home) as space:
            async with connect(space.login()) as client:
                paused = await pause_ms(space, client, crowd, 3 * rounds)
            yield Row(f"`cotal pause --all` of {crowd} agents", "ms", paused, "limit", 1000, at_most=1)
            samples = []
            for _ in range(rounds):
                async with connect(space.login()) as client:
                    samples.append(await start_and_resume_ms(space, client, model, team))
            started, resumed = map(statistics.median, zip(*samples, strict=True))
            yield Row(f"Resuming {team} Claude Code agents", "ms", resumed, "starting them", started, at_most=1.25)


async def launch_rows(small):
    rounds = 2 if small else 9
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        standin.configure(home)
        with Space(home) as space:
            real, light = space.persona("real", agent="claude"), space.persona("light", "keys")
            async with connect(space.login()) as client:
                starts = []
                for _ in range(rounds + 1):
                    requested, agents = await start(client, real)
                    await stop(client, agents)
                    commanded = timed(lambda: space.cotal("start", real))
                    await stop(client, agents)  # a lasting name comes back under the same id
                    starts.append((requested, commanded, await bare_claude_ms(home)))
                requested, commanded, bare = map(statistics.median, zip(*starts[1:], strict=True))
                yield Row("Claude Code: spawn request to joined", "ms", requested, "its own start", bare, at_most=1.25)
                yield Row("Through `cotal start`", "ms", commanded, "its own start", bare, at_most=1.25)

                samples = {1: [], TEAM: []}
                for count in [1, TEAM] * (rounds // 2):
                    took, agents = await start(client, light, count)
                    samples[count].append(took)
                    await stop(client, agents)
                one, many = map(statistics.median, samples.values())
                bound = 1.5 * TEAM / os.cpu_count()
                yield Row(f"{TEAM} stand-ins started together", "ms", many, "one", one, at_most=bound, minor=True)

                _, agents = await start(client, light)
                alone = resident_mb(space)
                yield Row("Daemon and terminal holder, resident", "MB", alone, "limit", 100, at_most=1, minor=True)
                quiet = await echo_ms(client, agents[0], rounds * 10)

                _, full = await start(client, space.persona("full", f"flood {MIB}"), TEAM)
                each = (resident_mb(space) - alone) / TEAM
                yield Row("Memory for each full scrollback", "MB", each, "limit", 2, at_most=1, minor=True)
                await stop(client, full)

                loud = manager.SpawnRequest(persona=space.persona("loud", f"flood {1 << 40}"), wait=2)
                await client.call(manager.SPAWN, loud)
                beside = await echo_ms(client, agents[0], rounds * 10)
                yield Row(
                    "A typed line's echo while another agent floods",
                    "ms",
                    beside,
                    "quiet",
                    quiet,
                    at_most=1.5,
                    minor=True,
                )


async def measure(small):
    for rows in (launch_rows, day_rows):
        async for row in rows(small):
            yield row
