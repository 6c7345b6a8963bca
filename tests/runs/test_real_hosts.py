"""The feature example on real Claude Code sessions, under a daemon that keeps being killed."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from cotal.mesh.client import connect
from cotal.wire.errors import CotalError
from tests.rig import claude
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import Hold, call
from tests.rig.space import Space, eventually
from tests.runs.playing import Operator

pytestmark = pytest.mark.hosts

EXAMPLE = Path(__file__).parents[2] / "examples/feature.cotal.js"


def answering(value):
    """Does just as the ask's own text says."""

    def step(request):
        told = re.search(r"cotal_invoke with (\{.*\}\})", request.new)[1]
        return call("mcp__cotal__cotal_invoke", **json.loads(told.replace("VALUE", json.dumps(value))))

    return step


async def test_a_run_that_loses_its_daemon_again_and_again_spawns_each_agent_once_and_takes_each_turn_once():
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        for command in ("init", "commit --allow-empty -m First"):
            git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *command.split()]
            subprocess.run(git, cwd=home.project, check=True, capture_output=True)
        planner, builders, reviewer = map(model.script, ("Plan the work", "Build the part", "Review each git"))
        planning, api, ui = Hold(), Hold(), Hold()
        planner.on("/turn:plan#0", planning)
        planner.on("/ask:part-names#0", answering({"parts": ["api", "ui"]}))
        builders.on("part=api", api)
        builders.on("part=ui", ui)
        with Space(home) as space:
            async with connect(space.login()) as client:
                operator, cwds = Operator(space, client), {}

                def crash(meanwhile=lambda: None):
                    space.kill("daemon")
                    meanwhile()
                    space.up()

                async def launched(persona, count=1):
                    agents = [agent for agent in await operator.agents(persona) if agent.pid]
                    cwds.update((agent.id, agent.cwd) for agent in agents)
                    return len(agents) >= count

                run = await operator.start(EXAMPLE.read_text())
                await eventually(lambda: launched("planner"))
                crash()  # while a host is starting
                await planning.reached()
                crash(planning.release)  # the turn ends with nobody to hear of it
                await operator.reached(run, "/checkpoint:approve#0")
                crash()  # while a person is thinking
                await operator.answer(run, "/checkpoint:approve#0", True)
                await eventually(lambda: launched("builder"))
                crash()  # among spawns that go on side by side
                await api.reached()
                await ui.reached()
                await launched("builder")
                api.release()
                crash(ui.release)
                await eventually(lambda: launched("reviewer"))
                await reviewer.saw("/turn:review#0")
                crash()  # while the run ends
                status = await operator.ended(run)
                with pytest.raises(CotalError, match="has ended"):
                    await operator.answer(run, "/checkpoint:approve#0", False)
            assert space.json("ps") == []
    assert status.log == ('reviewed ["api","ui"]',)
    assert status.run.epoch >= 6
    assert len(cwds) == 4
    spawned = sorted(step.summary for step in status.steps if step.effect == "spawn")
    assert spawned == ["builder", "builder_2", "planner", "reviewer"]  # a second copy would have taken a number
    assert len(set(cwds.values())) == 3  # the project, and a worktree for each builder
    for script, turns in ((planner, 1), (builders, 2), (reviewer, 1)):
        assert sum(request.new.count("<run-context") for request in script.requests) == turns
    assert sum(request.new.count("A workflow asks you") for request in planner.requests) == 1
