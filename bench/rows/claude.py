"""Claude Code: a DM's time and bytes, and a launch, each beside hcom."""

import asyncio
import itertools
import json
import os
import statistics
import time

from bench.peers import BODY, HcomOnClaude
from bench.row import Row, now, side_by_side
from bench.stdio import Mcp, connector
from bench.wakes import PAUSE
from tests.hosts.claude.team import claude_team
from tests.rig.home import Home
from tests.rig.script import Script

# The least that a plugin can do: it submits whatever is written to a pipe.
_BARE_MODULE = """
export const register = (on) => on("session.start", async ($, e, next) => {
  const { token } = await $.process.open({ argv: ["cat", PIPE] })
  void (async () => { for (;;) void $.prompt.submit({ text: (await $.process.read({ token })).text, asUser: true }) })()
  return next(e)
})
"""


def measure(small):
    with claude_team() as team, connector(team.space.home, "alpha") as sender:
        sender.call("cotal_status")
        hcom = HcomOnClaude(team.space.home)
        yield from _dm_rows(team, sender, hcom, 3 if small else 25)
        team.space.home.close_terminals()
        yield _launch_row(team, sender, hcom, 1 if small else 9)


def _dm_rows(team, sender: Mcp, hcom: HcomOnClaude, rounds: int):
    agent = asyncio.run(team.spawn(*team.persona()).started())
    rival, alone = team.model.script("UNDER HCOM"), team.model.script("NO MESH")
    name, _ = hcom.launch("UNDER HCOM")
    with _bare_plugin(team.space.home, "NO MESH") as pipe:
        ways = [
            (lambda text: sender.call("cotal_dm", to=agent.name, text=text), agent.model),
            (lambda text: hcom.send(name, text), rival),
            (lambda text: pipe.write(text.encode()), alone),
        ]
        ours, theirs, least = side_by_side(rounds, *(lambda way=way: _wake_ms(*way) for way in ways))
    # The target is the easier of two: half of hcom's time, or within 5 ms of the plugin API alone.
    allowed = max(theirs / 2, least + 5)
    what = "DM to model request"
    yield Row(what, "ms", ours, "hcom", theirs, at_most=round(allowed / theirs, 2))
    yield Row(what, "ms", ours, "its plugin API alone", least)
    ours, theirs = (_added_bytes(*way) for way in ways[:2])
    yield Row("What a 20-byte DM adds to the conversation", "bytes", ours, "hcom", theirs, at_most=1)


def _bare_plugin(home: Home, marker: str):
    """Starts a Claude Code with no mesh, and returns the pipe that wakes it."""
    folder = home.root / "bare-plugin"
    home.write(folder / ".claude-plugin/plugin.json", '{"name": "bare"}')
    home.write(folder / "hooks/hooks.json", '{"modules": ["./bare.js"]}')
    home.write(folder / "hooks/bare.js", _BARE_MODULE.replace("PIPE", json.dumps(str(pipe := home.root / "pipe"))))
    os.mkfifo(pipe)
    home.terminal("claude", "--plugin-dir", folder, "--append-system-prompt", marker)
    return pipe.open("wb", buffering=0)


def _wake_ms(send, script: Script) -> float:
    time.sleep(PAUSE)
    text, since, start = f"{BODY} {now()}", len(script.requests), now()
    send(text)
    return (asyncio.run(script.saw(text, since)).at - start) * 1000


def _added_bytes(send, script: Script) -> float:
    """Measures how much the next request grows by one DM and its one-word answer."""
    sizes = []
    for number in range(4):
        time.sleep(PAUSE)
        send(text := f"twenty bytes, no. {number}.")
        sizes.append(len(json.dumps(asyncio.run(script.saw(text)).body)))
    return statistics.median(after - before for before, after in itertools.pairwise(sizes))


def _launch_row(team, sender: Mcp, hcom: HcomOnClaude, rounds: int) -> Row:
    """Times a launch from its command until the model has a DM, which was sent as soon as it had an address."""

    def until_read(start, script, terminal) -> float:
        took = asyncio.run(script.saw("first mail")).at - start
        terminal.close()
        time.sleep(PAUSE)
        return took * 1000

    def ours() -> float:
        (name, script), start = team.persona(), now()
        agent = team.spawn(name, script)
        while not sender.tries("cotal_dm", to=name, text="first mail"):
            time.sleep(0.02)
        return until_read(start, script, agent.terminal)

    def theirs() -> float:
        script, start = team.model.script(marker := team.space.unique("rival") + "."), now()
        name, terminal = hcom.launch(marker)
        hcom.send(name, "first mail")
        return until_read(start, script, terminal)

    cotal_ms, hcom_ms = side_by_side(rounds, ours, theirs)
    return Row("Launch to ready: its first DM in a model request", "ms", cotal_ms, "hcom", hcom_ms, at_most=1)
