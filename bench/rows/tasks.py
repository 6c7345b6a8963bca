"""The board: adding, listing and dispatch, on an empty board and a full one, and what it costs in model requests."""

import shutil
import subprocess
import time
from functools import partial

from bench.row import Row, now, side_by_side, timed
from bench.stdio import connector
from cotal.wire import limits
from tests.hosts.claude.team import claude_team
from tests.rig.home import Home
from tests.rig.install import Pin, cached
from tests.rig.script import call, say
from tests.rig.space import Space

PAUSE = 0.2
BACKLOG = Pin(npm=("backlog.md@1.52.0",), commands={"backlog": "node_modules/.bin/backlog"})


def backlog_md(home):
    """Returns a function that times a command of Backlog.md, on a nearly empty board."""
    program, project = cached("backlog", BACKLOG) / "backlog", home.root / "backlog"
    project.mkdir()

    def run(*command):
        return timed(lambda: subprocess.run(command, cwd=project, env=home.env, capture_output=True, check=True))

    run(shutil.which("git"), "init")
    run(program, "init", "bench", "--defaults", "--integration-mode", "none")
    return lambda *arguments: run(program, *arguments, "--plain")


def fill(lead, count):
    for start in range(0, count, limits.PLAN_TASKS):
        plan = [{"text": f"Task {number}"} for number in range(start, min(start + limits.PLAN_TASKS, count))]
        lead.call("cotal_task", verb="add", plan=plan)


def board_rows(rounds, sizes):
    with Home() as home, Space(home) as space:
        backlog, filled = backlog_md(home), 0
        with (
            connector(home, "lead") as lead,
            connector(home, "ann") as ann,
            connector(home, "bob", COTAL_CHANNEL="1") as bob,
        ):
            ann.call("cotal_status"), bob.call("cotal_status")

            def hand_over_ms():
                plan = [{"text": "First", "to": "ann"}, {"text": "Second", "to": "bob", "after": [1]}]
                lead.call("cotal_task", verb="add", plan=plan)
                assert "First" in ann.call("cotal_inbox")
                time.sleep(PAUSE)
                start = now()
                ann.begin("cotal_task", verb="done", text="Done")
                bob.read()
                took = now() - start
                ann.end()
                assert "Second" in bob.call("cotal_inbox")
                bob.call("cotal_task", verb="done", text="Done")
                return took * 1000

            for size in sizes:
                fill(lead, size - filled)
                filled, board, minor = size, f"among {size:,}", size != sizes[0]
                versus = partial(Row, unit="ms", against="Backlog.md", minor=minor)
                by_tool, by_command, theirs = side_by_side(
                    rounds,
                    lambda: timed(lambda: lead.call("cotal_task", verb="add", text="One more")),
                    lambda: timed(lambda: space.cotal("tasks", "add", "One more")),
                    lambda: backlog("task", "create", "One more"),
                )
                yield versus(f"Add by tool, {board}", ours=by_tool, reference=theirs, at_most=0.1)
                yield versus(f"`cotal tasks add`, {board}", ours=by_command, reference=theirs, at_most=0.2)
                by_tool, by_command, theirs = side_by_side(
                    rounds,
                    lambda: timed(lambda: lead.call("cotal_task", verb="list")),
                    lambda: timed(lambda: space.cotal("tasks")),
                    lambda: backlog("task", "list"),
                )
                yield versus(f"First page by tool, {board}", ours=by_tool, reference=theirs, at_most=0.1)
                target = None if minor else 0.2
                yield Row(f"`cotal tasks`, all {size:,}", "ms", by_command, "Backlog.md", theirs, at_most=target)
                (took,) = side_by_side(rounds, hand_over_ms)
                yield Row(f"Done to the next worker's wake, {board}", "ms", took, "limit", 20, at_most=1, minor=minor)


async def request_rows(count):
    """Counts the model requests of a real lead and worker. A task takes one request without Cotal: its answer."""
    with claude_team() as team:
        lead, worker = [await team.spawn(*team.persona()).started() for _ in range(2)]
        plan = [{"text": f"Do step {number}"} for number in range(count)]
        lead.model.on("Plan it", call("cotal_task", verb="add", to=worker.name, plan=plan), say("Now I wait."))
        for number in range(count):
            worker.model.on(f"Do step {number}<", call("cotal_task", verb="done", text=f"Did step {number}."))
        lead.dm("Plan it")
        await lead.model.saw(f"Did step {count - 1}.")
        await lead.rests(), await worker.rests()
        added = len(worker.model.requests) / count - 1
        yield Row("Model requests that a task adds to its worker", "", added, "limit", 1, at_most=1)
        wakes = len(lead.model.requests) - 2  # two make the plan
        yield Row(f"Model requests that {count} results add to their lead", "", wakes, "limit", 1, at_most=1)


async def measure(small):
    for row in board_rows(*((2, (100, 400)) if small else (11, (1_000, 10_000)))):
        yield row
    async for row in request_rows(2 if small else 6):
        yield row
