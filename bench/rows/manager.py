"""What the manager adds to a launch, and what it costs to keep agents."""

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
from tests.rig.space import Space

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


async def measure(small):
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
                yield Row("Claude Code, spawn request to joined", "ms", requested, "its own start", bare, at_most=1.25)
                yield Row("The same, through `cotal start`", "ms", commanded, "its own start", bare, at_most=1.25)

                samples = {1: [], TEAM: []}
                for count in [1, TEAM] * (rounds // 2):
                    took, agents = await start(client, light, count)
                    samples[count].append(took)
                    await stop(client, agents)
                one, many = map(statistics.median, samples.values())
                bound = 1.5 * TEAM / os.cpu_count()
                yield Row(f"{TEAM} stand-ins started together", "ms", many, "one", one, at_most=bound)

                _, agents = await start(client, light)
                alone = resident_mb(space)
                yield Row("Daemon and terminal holder, resident", "MB", alone, "limit", 100, at_most=1)
                quiet = await echo_ms(client, agents[0], rounds * 10)

                _, full = await start(client, space.persona("full", f"flood {MIB}"), TEAM)
                each = (resident_mb(space) - alone) / TEAM
                yield Row("The same, for each agent with a full scrollback", "MB", each, "limit", 2, at_most=1)
                await stop(client, full)

                loud = manager.SpawnRequest(persona=space.persona("loud", f"flood {1 << 40}"), wait=2)
                await client.call(manager.SPAWN, loud)
                beside = await echo_ms(client, agents[0], rounds * 10)
                yield Row("A typed line's echo while another agent floods", "ms", beside, "quiet", quiet, at_most=1.5)
