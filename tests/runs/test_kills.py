"""The broker or the daemon is killed during each kind of step. The run ends the same, and does nothing twice."""

import asyncio
import collections
import contextlib
import random
import re

import pytest

from cotal.mesh.client import connect
from cotal.wire.errors import CotalError
from tests.rig.space import eventually
from tests.rig.standin import standin_space
from tests.runs.playing import Operator, answer_to, git, make_repository

pytestmark = pytest.mark.slow

# Each kind of step, and about how many seconds it stays open.
STEPS = {
    "spawn": ('const b = await spawn("mate", { worktree: "w" }); log(b.agent.split("#")[0])', 0.6),
    "notify": ('await notify([a], { decision: "go", outcome: "on" })', 0.01),
    "monitor": ("await monitor(a)", 0.01),
    "turn": ('log((await turn(a, { name: "work", prompt: "Work." })).note)', 0.2),
    "ask": ('log(await ask(a, { name: "size", schema: { n: "number" } }))', 0.2),
    "exec": (
        'const script = "sleep 0.3; echo x >> once.txt; git add once.txt; git commit -qm Once; echo made"\n'
        'log((await exec(["sh", "-c", script], { tree: b })).output)',
        0.4,
    ),
    "land": ('log((await land(b, { check: "sleep 0.2" })).state)', 0.8),
    "addTask": ('const chore = await addTask("A chore.", { to: a })', 0.03),
    "wait": ("log((await wait(taskClosed(chore))).result)", 0.2),
    "conclave": (
        """log(await conclave([a], async (room) => (await parallel({
          post: () => wait(message(room, { from: a })), talk: () => turn(a, { name: "talk" }),
        })).post.parts[0].text, { name: "room" }))""",
        0.3,
    ),
    "sleep": ('log((await race({ short: () => sleep("200ms"), long: () => sleep("1h") })).index)', 0.2),
    "end": ('log("end")', 0.3),
}
PROGRAM = 'const a = await spawn("player")\n' + "\n".join(
    f'await checkpoint("before", "{kind}")\n{source}' for kind, (source, _) in STEPS.items()
)


async def insist(work):
    """Repeats a call to the mesh until it is back."""

    async def attempt():
        with contextlib.suppress(CotalError):
            return [await work()]
        return None

    return (await eventually(attempt))[0]


async def play(agent, shown):
    """Does what the run asks, as a model would: it tries again when a tool says that the mesh is away."""

    async def use(tool, **arguments):
        while (result := (await agent.request("tools/call", name=tool, arguments=arguments))["result"]).get("isError"):
            if re.search("already|no open task|no task", result["content"][0]["text"]):  # the first try did arrive
                break
            await asyncio.sleep(0.2)
        return result["content"][0]["text"]

    while True:
        page = await use("cotal_inbox")
        shown.update(re.findall(r"turn:work|turn:talk|asks you|A chore|\| go \| on", page))
        if "turn:talk" in page:
            await use("cotal_send", channel=re.search(r"#(conclave-\w+)", page)[1], text="spoken")
        if "<run-context" in page:
            await use("cotal_yield", status="done", note="worked")
        if "asks you" in page:
            await use("cotal_answer", **answer_to(page, {"n": 1}))
        if "A chore" in page:
            await use("cotal_task", verb="done", text="swept")
        await asyncio.sleep(0.05)


async def run_with_kills(kills, chance):
    with standin_space() as space:
        project, shown = space.home.project, collections.Counter()
        make_repository(project)
        space.home.write(".cotal/agents/player.md", "---\nname: player\n---\nprompt Wait for the test")
        space.home.write(".cotal/agents/mate.md", "---\nname: mate\n---\nHello.")
        async with connect(space.login()) as client:
            operator = Operator(space, client)
            run = await operator.start(PROGRAM)
            async with operator.playing("player") as agent:
                playing = asyncio.create_task(play(agent, shown))
                for number, (kind, (_, seconds)) in enumerate(STEPS.items()):
                    gate = f"/checkpoint:before#{number}"
                    await insist(lambda gate=gate: operator.reached(run, gate))
                    if kind == "end":
                        playing.cancel()
                    await operator.answer(run, gate)
                    if victim := kills.get(kind):
                        await asyncio.sleep(chance.uniform(0, seconds))
                        space.kill(victim)
                        await asyncio.sleep(chance.uniform(0, 1))
                        await asyncio.to_thread(space.up)
                status = await insist(lambda: operator.ended(run))
            assert status.log == ("mate", "worked", '{"n":1}', "made", "landed", "swept", "spoken", "short", "end")
            assert shown == dict.fromkeys(["turn:work", "turn:talk", "asks you", "A chore", "| go | on"], 1)
            assert (project / "once.txt").read_text() == "x\n"
            assert git(project, "log", "--no-merges", "--format=%s").split() == ["Once", "First"]
            assert (len(space.json("tasks", "--all")), space.json("ps", "--all")) == (1, [])
            assert not [entry for entry in await client.directory.entries() if entry.name.startswith("mate")]


async def test_a_run_ends_the_same_when_a_spawn_loses_its_broker_and_a_command_its_daemon():
    await run_with_kills({"spawn": "broker", "exec": "daemon"}, random.Random(0))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("victim", ["broker", "daemon"])
async def test_a_run_ends_the_same_with_a_kill_during_every_kind_of_step(victim, seed):
    await run_with_kills(dict.fromkeys(STEPS, victim), random.Random(seed))
