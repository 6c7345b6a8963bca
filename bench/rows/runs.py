"""Workflow runs: how soon an answer takes effect, how a resume grows with the journal, and what waiting costs."""

import re
import statistics
import subprocess
import time
from datetime import datetime
from pathlib import Path

import psutil

from bench.row import Row, now, timed
from bench.stdio import Mcp
from tests.rig.home import Home
from tests.rig.space import COTAL, Space

EXAMPLE = (Path(__file__).parents[2] / "examples/feature.cotal.js").read_text()


def connector(space: Space) -> Mcp:
    return Mcp([COTAL, "mcp", "default"], space.home.env, space.home.project)


def start(agent: Mcp, source: str) -> str:
    return re.search("run-[0-9a-f]{32}", agent.call("cotal_run", verb="start", source=source))[0]


def reach(agent: Mcp, run: str, step: str, pause: float = 0) -> None:
    while f"Open: {step}" not in agent.call("cotal_run", verb="status", runId=run):
        time.sleep(pause)


def answer_ms(agent: Mcp, rounds: int) -> float:
    run = start(agent, 'while (true) { await checkpoint("go", "Go on?") }')

    def one(number: int) -> None:
        agent.call("cotal_run", verb="answer", runId=run, stepKey=f"/checkpoint:go#{number}")
        reach(agent, run, f"/checkpoint:go#{number + 1}")

    samples = []
    for number in range(rounds):
        time.sleep(0.2)
        samples.append(timed(lambda number=number: one(number)))
    return statistics.median(samples)


def command_overhead_ms(agent: Mcp, space: Space, rounds: int) -> float:
    """Returns what a step takes, journal writes and all, beyond the same command started from here."""
    program = f"""await exec(["true"])
    const began = now()
    for (const i of range({rounds})) {{ await exec(["true"]) }}
    log("each", (now() - began) / {rounds})
    await checkpoint("end", "End?")"""
    run = space.cotal("run", "start", space.home.write("commands.cotal.js", program)).strip()
    reach(agent, run, "/checkpoint:end#0", pause=0.5)
    each = float(re.search(r"log: each (\S+)", space.cotal("run", "status", run))[1])
    return each - statistics.mean(timed(lambda: subprocess.run(["true"], check=True)) for _ in range(rounds))


def resume_ms(steps: int, rounds: int) -> float:
    """Times, by the daemon's log, from its being ready until the program is back at its open step."""
    source = f'for (const i of range({steps})) {{ await sleep("1ms") }}\nlog("back")\nawait checkpoint("end", "End?")'
    with Home() as home, Space(home) as space:
        with connector(space) as agent:
            reach(agent, start(agent, source), "/checkpoint:end#0", pause=0.5)

        def times(words: str) -> list[datetime]:
            lines = (space.state / "daemon.log").read_text().splitlines()
            return [datetime.fromisoformat(line[:23]) for line in lines if line.endswith(words)]

        for done in range(1, rounds + 1):
            space.kill("daemon")
            space.cotal("up")
            while len(times("log back")) <= done:
                time.sleep(0.1)
            space.up()
        pairs = list(zip(times("daemon ready"), times("log back"), strict=True))[1:]
        return statistics.median((back - ready).total_seconds() * 1000 for ready, back in pairs)


def measure(small):
    rounds, steps, waiting, seconds = (3, 100, 20, 1) if small else (31, 5_000, 1_000, 60)
    with Home() as home, Space(home) as space, connector(space) as agent:
        took = answer_ms(agent, rounds)
        yield Row("A checkpoint's answer to the next step", "ms", took, "limit", 20, at_most=1)
        added = command_overhead_ms(agent, space, 3 * rounds)
        yield Row("What a run adds to a command", "ms", added, "limit", 20, at_most=1, minor=True)
        daemon = psutil.Process(space.pids["daemon"])
        before = daemon.memory_full_info().uss
        for number in range(waiting):  # each a program of its own, so that none shares another's syntax tree
            start(agent, f'await checkpoint("wait", "Run {number}?", {{ timeout: "1d" }})\n{EXAMPLE}')
        grown = (daemon.memory_full_info().uss - before) / 2**20
        yield Row(f"Memory of {waiting:,} waiting runs", "MB", grown, "limit", 100, at_most=1)
        spent, since = sum(daemon.cpu_times()[:2]), now()
        many, few = (resume_ms(count, max(1, rounds // 6)) for count in (steps, steps // 10))  # on other meshes
        time.sleep(max(0, since + seconds - now()))
        share = 100 * (sum(daemon.cpu_times()[:2]) - spent) / (now() - since)
        yield Row("The daemon's CPU while they wait", "% of a core", share, "limit", 1, at_most=1, minor=True)
    what = f"Resuming after {steps:,} steps"
    yield Row(what, "ms", many, "limit", 1_000, at_most=1)
    yield Row(what, "ms", many, f"{steps // 10:,} steps", few, at_most=12, minor=True)
