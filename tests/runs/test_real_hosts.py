"""Runs whose agents are real hosts, with a scripted model."""

from pathlib import Path

import pytest

from cotal.mesh.client import connect
from cotal.wire.errors import CotalError
from tests.rig import claude, codex, pi
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import Hold, call, fail, say
from tests.rig.space import Space, eventually
from tests.rig.team import team_on
from tests.rig.variant import variants
from tests.runs.playing import Operator, answer_to, git, make_repository

pytestmark = pytest.mark.hosts

EXAMPLE = Path(__file__).parents[2] / "examples/feature.cotal.js"
# The example, with Claude Code as the planner, Codex as the builders and pi as the reviewer.
MIXED = (
    EXAMPLE.read_text()
    .replace('"Build the part', r'"---\nagent: codex\n---\nBuild the part')
    .replace('"Review each', r'"---\nagent: pi\n---\nReview each')
)


def answering(value):
    """Does just as the ask's own text says."""

    return lambda request: call("mcp__cotal__cotal_answer", **answer_to(request.new, value))


@pytest.mark.long
async def test_a_run_that_loses_its_daemon_again_and_again_spawns_each_agent_once_and_takes_each_turn_once():
    with Model() as model, Home("claude", "codex", "pi") as home:
        for host in (claude, codex, pi):
            host.configure(home, model)
        make_repository(home.project)
        planner, builders, reviewer = map(model.script, ("Plan the work", "Build the part", "Review each git"))
        planning, api, ui = Hold(), Hold(), Hold()
        planner.on("/turn:plan#0", planning)
        planner.on('asks you for "part-names"', answering({"parts": ["api", "ui"]}))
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

                run = await operator.start(MIXED)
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


OTHER_HOSTS = {host.agent: host for host in variants() if host.agent not in ("claude", "codex", "pi")}


@pytest.mark.long
@pytest.mark.parametrize("host", OTHER_HOSTS.values(), ids=lambda host: host.pin)
async def test_ending_a_turn_yields_done_and_a_failed_one_blocked(host):
    with team_on(host) as team:
        name, script = team.persona(agent=host.agent)
        script.on("/turn:two#0", call("cotal_dm", to="operator", text="Working."), *[fail(400)] * 9)  # hosts retry
        async with connect(team.space.login()) as client:
            operator = Operator(team.space, client)
            run = await operator.start(
                f"""const a = await spawn("{name}")
                log((await turn(a, {{ name: "one" }})).status, (await turn(a, {{ name: "two" }})).status)"""
            )
            assert (await operator.ended(run)).log == ("done blocked",)
    assert sum(request.new.count("/turn:one#0") for request in script.requests) == 1


@pytest.mark.long
async def test_the_example_ships_a_change_through_a_red_test_run_and_a_review_round():
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        make_repository(home.project)
        builder, reviewer = map(model.script, ("You build changes", "You review changes"))

        def committing(text):
            def step(_):
                [tree] = home.project.glob(".cotal/worktrees/ship-*")
                (tree / "flag.txt").write_text(text)
                git(tree, "add", "flag.txt")
                git(tree, "commit", "-m", text)
                return say(f"I wrote {text}.")

            return step

        builder.on("Add the flag", committing("wrong"))
        builder.on("The tests fail", committing("right"))
        builder.on("Say please", committing("right, please"))
        reviewer.on("I wrote right.", answering({"approved": False, "findings": "One.\nTwo.\nSay please."}))
        reviewer.on("I wrote right, please.", answering({"approved": True, "findings": ""}))
        with Space(home) as space:
            given = ("--arg", "task=Add the flag", "--arg", "test=grep -c right flag.txt")
            run = space.cotal("run", "start", EXAMPLE.with_name("ship.cotal.js"), *given).strip()
            async with connect(space.login()) as client:
                status = await Operator(space, client).ended(run)
            assert space.json("ps") == []
        assert (home.project / "flag.txt").read_text() == "right, please"
    assert [step.summary[-1] for step in status.steps if step.name == "test"] == ["1", "0", "0"]
    assert "landed on" in status.log[0]
    assert 'authority="user"' in (await builder.saw("Add the flag")).new
