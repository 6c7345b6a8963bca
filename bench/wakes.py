"""A DM's way to a real host's model, beside that host's own wake with no mesh."""

import asyncio
from collections.abc import Awaitable, Callable

from bench.peers import BODY
from bench.row import Row, now, side_by_side
from bench.stdio import Mcp
from tests.rig.script import Script
from tests.rig.space import COTAL
from tests.rig.team import Member

PAUSE = 0.5  # for the turn before to end, which is the other copy's

Prepare = Callable[[str], Awaitable[Awaitable[object]]]  # does what is not to be timed, and gives the wake itself


def blocking(post: Callable[[str], object]) -> Prepare:
    async def prepare(text):
        return asyncio.to_thread(post, text)

    return prepare


async def wake_row(title: str, agent: Member, alone: Script, own: Prepare, rounds: int) -> Row:
    """Measures a wake. `own` wakes a second copy of the host, whose model plays `alone`."""
    home, loop = agent.space.home, asyncio.get_running_loop()

    async def wake_ms(prepare, script):
        await asyncio.sleep(PAUSE)
        text, since = f"{BODY} {now()}", len(script.requests)
        action, start = await prepare(text), now()
        await action
        return ((await script.saw(text, since)).at - start) * 1000

    def sampler(*arguments):
        return lambda: asyncio.run_coroutine_threadsafe(wake_ms(*arguments), loop).result()

    with Mcp([COTAL, "mcp", "sender"], home.env, home.project) as sender:
        sender.call("cotal_status")
        dm = blocking(lambda text: sender.call("cotal_dm", to=agent.name, text=text))
        ours, theirs = await asyncio.to_thread(side_by_side, rounds, sampler(dm, agent.model), sampler(own, alone))
    allowed = round(max(1.1, 1 + 10 / theirs), 2)
    return Row(title, "ms", ours, "its own wake", theirs, at_most=allowed)
