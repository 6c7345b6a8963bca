"""`cotal run` and cotal_run."""

import asyncio
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from cotal.cli.run import _changes
from cotal.wire import runs
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from tests.rig.space import COTAL, eventually
from tests.runs.playing import mail

ROOT = Path(__file__).parents[2]
GATE = r"""
const { gate } = await parallel({ gate: () => checkpoint("go", "Ship\u001b[2J it?", { schema: "boolean" }) })
log(gate.value, gate.by)
"""


async def test_show_draws_the_tree_and_the_command_that_answers(operator):
    space = operator.space
    run = space.cotal("run", "start", space.home.write("gate.cotal.js", GATE)).strip()
    await operator.reached(run, "/parallel#0/b:gate/checkpoint:go#0")
    shown = space.cotal("run", "show", run[4:10]).splitlines()
    assert shown[1:4] == ["… parallel#0 pending", "  gate", "    … checkpoint:go#0 pending"]
    assert "\x1b" not in "".join(shown)
    assert "running, 1 open question" in space.cotal("run")
    command = shlex.split(shown[-1].replace("JSON", "true"))[1:]
    assert "the open ones are /parallel#0" in space.refused("run", "answer", run, "/checkpoint:go#0")
    assert "not JSON" in space.refused(*command[:-1], "yes")
    assert "--as-operator" in space.refused(*command, CLAUDECODE="1")
    assert "only a released run" in space.refused("run", "resume", run)
    options = {"env": space.home.env, "cwd": space.home.project, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([COTAL, "run", "show", run, "--follow"], **options) as follower:
        follower.stdout.readline()
        space.cotal(*command)
        assert "log: true operator" in follower.communicate(timeout=60)[0]
    assert follower.returncode == 0
    assert space.json("run", "show", run)["steps"][1]["answer"]["value"] is True


async def test_a_step_is_answered_by_its_name_and_not_without_the_value_that_it_asks_for(operator):
    run = await operator.start('log((await checkpoint("approve", "Good?", { schema: "boolean" })).value)')
    await operator.reached(run, "/checkpoint:approve#0")
    assert 'the shape "boolean"' in operator.space.refused("run", "answer", run, "/checkpoint:approve#0")
    assert "log: false" in operator.space.cotal("run", "answer", run, "approve", "--value", "false", "--follow")


async def test_a_second_or_oversized_answer_is_refused_and_changes_nothing(operator):
    run = await operator.start('log((await checkpoint("a", "?")).value); await checkpoint("b", "?")')
    deep = json.loads("[" * 300 + "]" * 300)
    for value, cause in (("x" * 1_600_000, "too large"), (deep, "nested"), (10**400, "out of range")):
        with pytest.raises(CotalError, match=cause):
            await operator.answer(run, "/checkpoint:a#0", value)
    both = await asyncio.gather(*(operator.answer(run, "/checkpoint:a#0", n) for n in (1, 2)), return_exceptions=True)
    assert "settled already" in str(both[0] or both[1])
    assert (await operator.reached(run, "/checkpoint:b#0")).log == (str(both.index(None) + 1),)


async def test_an_invalid_program_is_refused_with_every_problem_and_not_recorded(operator):
    before = await operator.client.call(runs.LIST, Nothing())
    async with operator.space.mcp(operator.space.persona("lead", capabilities=["run"])) as lead:
        refusal = await lead.refused("cotal_run", verb="start", source="var a\nsleep(5)", file="x.js")
        assert re.findall(r"x.js:(\d):\d+: error (L\d+)", refusal) == [("1", "L1003"), ("2", "L2013"), ("2", "L2034")]
        assert "needs runId and stepKey" in await lead.refused("cotal_run", verb="answer")
    assert len((await operator.client.call(runs.LIST, Nothing())).runs) == len(before.runs)


async def test_an_agent_starts_inspects_and_answers_a_run_and_others_see_no_results(operator):
    space = operator.space
    first, second = (space.persona("lead", capabilities=["run"]) for _ in range(2))
    async with space.mcp(first) as lead, space.mcp(second) as other, space.mcp(space.persona("plain")) as plain:
        assert "cotal_run" not in [tool["name"] for tool in plain.tools]
        started = await lead.call("cotal_run", verb="start", source='log((await checkpoint("go", "Go?")).value)')
        run = re.search("run-[0-9a-f]{32}", started)[0]
        await operator.reached(run, "/checkpoint:go#0")
        assert "Open: /checkpoint:go#0" in await other.call("cotal_run", verb="status", runId=run)
        await lead.call("cotal_run", verb="answer", runId=run, stepKey="/checkpoint:go#0", value="secret")
        await operator.ended(run)
        assert f'{first} answered "secret"' in await lead.call("cotal_run", verb="status", runId=run)
        assert "secret" not in await other.call("cotal_run", verb="status", runId=run)
        assert f"{run} completed" in await other.call("cotal_run", verb="ps")


async def test_an_endless_loop_fails_its_own_run_while_others_go_on(operator):
    waiting = await operator.start('await checkpoint("go", "?")')
    looping = await operator.start('await checkpoint("go", "?")\nwhile (true) { }')
    await operator.answer(looping, "/checkpoint:go#0")
    await operator.answer(waiting, "/checkpoint:go#0")
    done, failed = await operator.ended(waiting), await operator.ended(looping, "failed")
    assert (failed.run.failure.code, failed.run.failure.line) == ("L4013", 2)
    assert done.run.ended_at < failed.run.ended_at


async def test_arguments_reach_a_program_from_the_command_line_the_simulator_and_the_tool(operator):
    space = operator.space
    program = space.home.write("args.cotal.js", "log(run().args)")
    given, shown = ("--arg", "task=a=b é", "--arg", "none="), 'log: {"task":"a=b é","none":""}'
    assert shown in space.cotal("run", "start", program, *given, "--follow")
    assert shown in space.cotal("run", "simulate", program, *given)
    for bad, cause in ((["task"], "no value"), (["=1"], "cannot name"), (["a=1", "a=2"], "twice")):
        assert cause in space.refused("run", "start", program, *(f"--arg={pair}" for pair in bad))
    async with space.mcp(space.persona("lead", capabilities=["run"])) as lead:
        started = await lead.call("cotal_run", verb="start", source="log(run().args)", args={"a": "x", "n": 2})
        run = re.search("run-[0-9a-f]{32}", started)[0]
        await operator.ended(run)
        assert 'log: {"a":"x","n":"2"}' in space.cotal("run", "status", run)


async def test_a_failed_run_tells_the_operator_and_is_retried_from_its_failed_step(operator):
    space, name = operator.space, operator.puppet()
    source = f"""const a = await spawn("{name}")
        await exec(["sh", "-c", "echo once >> {name}.log"])
        log((await turn(a, {{ name: "work" }})).status)
        assert(false, "A slip.")"""
    run = await operator.start(source)
    async with operator.playing(name) as agent:
        await mail(agent, "turn:work")
        assert "only a failed run" in space.refused("run", "retry", run)
        agent.host.kill()
    assert (await operator.ended(run, "failed")).run.failure.code == "L4002"
    assert f"cotal run retry {run[4:12]}" in space.cotal("inbox")
    async with space.mcp(space.persona("other", capabilities=["run"])) as other:
        assert "whoever started" in await other.refused("cotal_run", verb="retry", runId=run)
    space.cotal("run", "retry", run[4:12])
    space.kill("daemon")
    space.up()
    async with operator.playing(name, other_than=agent.host.pid) as agent:

        async def yielded():
            await agent.call("cotal_inbox")
            await agent.request("tools/call", name="cotal_yield", arguments={"status": "done"})
            return "A slip." in space.cotal("run", "status", run)

        await eventually(yielded)
        assert "the program itself would fail again" in space.refused("run", "retry", run)
        assert "no step" in space.refused("run", "retry", run, "nosuch")
        corrected = space.home.write("corrected.js", source.replace("false", "true"))
        assert "log: done" in space.cotal("run", "retry", run, "--file", corrected, "--follow")
    assert (space.home.project / f"{name}.log").read_text() == "once\n"
    assert not await operator.agents(name)


async def test_a_failed_run_goes_back_to_a_named_step_or_is_cancelled_to_stop_its_agents(operator):
    space, name = operator.space, operator.space.persona("kept")
    async with space.mcp(space.persona("lead", capabilities=["run"])) as lead:
        source = f'await spawn("{name}"); assert((await checkpoint("go", "?")).value)'
        run = re.search("run-[0-9a-f]{32}", await lead.call("cotal_run", verb="start", source=source))[0]
        for verb, step in (("retry", {"stepKey": "go"}), ("cancel", {})):
            await operator.answer(run, "/checkpoint:go#0", False)
            await mail(lead, "has ended: failed")
            await operator.ended(run, "failed")
            assert len(await operator.agents(name)) == 1
            answer = await lead.call("cotal_run", verb=verb, runId=run, **step)
    assert f"{run} cancelled" in answer
    assert not await operator.agents(name)
    assert await operator.client.directory.by_name(run) is None


def test_validate_and_simulate(module_space):
    space, page = module_space, (ROOT / "docs/workflows.md").read_text()
    program = space.home.write("fix.cotal.js", "\ufeff" + re.search(r"```js\n(.*?)```", page, re.DOTALL)[1])
    script = space.home.write("fix.json", re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    report = space.json("run", "simulate", program, "--handler", script)
    assert (report["outcome"], report["elapsedMs"], report["unusedScript"]) == ("completed", 660_000, [])
    assert report["log"] == [{"scope": "", "values": ["approved", True]}]
    assert "✓ turn:fix#0 ok" in space.cotal("run", "simulate", program, "--handler", script)
    unscripted = space.run("run", "simulate", program)
    assert (unscripted.returncode, unscripted.stdout, "L6001" in unscripted.stderr) == (5, "", True)
    assert "unknown field `turn`" in space.refused(
        "run", "simulate", program, "--handler", space.home.write("s.json", '{"turn": {}}')
    )
    invalid = space.run("run", "validate", "--json", space.home.write("bad.js", "var a"))
    assert (invalid.returncode, json.loads(invalid.stdout)["problems"][0]["code"]) == (1, "L1003")


async def test_a_notice_that_is_too_long_can_be_caught_or_corrected_without_repeating_a_step(operator):
    space, name = operator.space, operator.space.persona("fixer")
    source = rf"""const a = await spawn("{name}")
        const tell = async (text) => await notify([a], {{ decision: "review", outcome: "no", detail: {{ text }} }})
        await fanOut(["x"], async () => {{
          const found = await exec(["sh", "-c", "echo ran >> {name}.log; seq 3"])
          try {{ await tell(found.output) }} catch (e) {{ log(e.code) }}
          await tell(found.output + "")
        }}, {{ name: "parts", key: (part) => part }})"""
    run = await operator.start(source)
    status = await operator.ended(run, "failed")
    assert (status.log[0].split()[-1], status.run.failure.code) == ("L3043", "L3043")
    assert "corrected program" in space.refused("run", "retry", run)
    corrected = space.home.write("shorter.js", source.replace('found.output + ""', '"three"'))
    space.cotal("run", "retry", run, "--file", corrected, "--follow")
    assert (space.home.project / f"{name}.log").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("old", "new", "added"),
    [("", "aa", "aa"), ("a", "aa", "a"), ("ab", "abab", "ab"), ("abc", "bcb", "b"), ("ab", "ab", ""), ("ab", "a", "")],
)
def test_following_into_a_pipe_prints_each_new_log_line_even_if_it_repeats_one(old, new, added):
    row = runs.RunRow("run-1", "running", "a.js", "operator", 0, "", 1, 0, 0)
    printed = _changes(*(runs.RunStatus(row, 0, (), (), tuple(log)) for log in (old, new)), str)
    assert re.findall("log: (.)", printed) == list(added)
