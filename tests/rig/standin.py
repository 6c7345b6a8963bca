"""A light host for tests of the manager: a real process in a real terminal, which joins and has no model.

It obeys each line of its persona text before it joins, and each DM afterwards, which it also answers:

    print TEXT    prompt TEXT (waits for Enter)    exit STATUS    flood BYTES    work (reports `working`)
    keys (echoes typed lines, with its size)       deaf (reads no input)         stubborn (ignores SIGTERM)
    child (answers with the pid of a new orphan in a session of its own)         launch (answers with JSON about itself)
    rest (reports `idle`)    spend TOKENS    crash (after it has read this)    amnesia (cannot reopen a session)

A DM such as `cotal_spawn {"name": "x"}` runs that tool as the agent. Any other DM is answered with "NAME heard: TEXT".
"""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import cotal
from tests.rig.home import Home
from tests.rig.space import TIMEOUT, Space


def configure(home: Home) -> None:
    """Installs the stand-in host. Call it before `cotal up`, since the daemon must see the host too."""
    home.env |= {"PYTHONPATH": str(Path(__file__).with_name("standin_host")), "COTAL_DEFAULT_AGENT": "standin"}


@contextlib.contextmanager
def standin_space() -> Iterator[Space]:
    with Home() as home:
        configure(home)
        with Space(home) as space:
            yield space


async def ask(name: str, text: str) -> str:
    """DMs an agent from a passing peer on this process's mesh, and gives the answer."""
    async with cotal.join("asker") as me, asyncio.timeout(TIMEOUT):
        sent = await me.dm(name, text)
        while (answer := await me.receive()).reply_to != sent.id:
            pass
    return answer.text


async def use_tool(agent: str, tool: str, /, **arguments) -> str:
    return await ask(agent, f"{tool} {json.dumps(arguments)}")
