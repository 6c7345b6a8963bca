"""How soon the brake takes hold, and what coming back costs."""

import asyncio
import statistics

from bench.row import Row, now
from bench.rows.manager import start, stop
from cotal.mesh.client import connect
from cotal.wire import manager
from tests.rig import claude, standin
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.space import Space, eventually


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


async def measure(small):
    crowd, team, rounds = (3, 2, 1) if small else (50, 10, 3)
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        standin.configure(home)
        with Space(home) as space:
            async with connect(space.login()) as client:
                paused = await pause_ms(space, client, crowd, 3 * rounds)
            yield Row(f"`cotal pause --all` takes hold of {crowd} agents", "ms", paused, "limit", 1000, at_most=1)
            samples = []
            for _ in range(rounds):
                async with connect(space.login()) as client:
                    samples.append(await start_and_resume_ms(space, client, model, team))
            started, resumed = map(statistics.median, zip(*samples, strict=True))
            yield Row(f"Resuming {team} Claude Code agents", "ms", resumed, "starting them", started, at_most=1.25)
