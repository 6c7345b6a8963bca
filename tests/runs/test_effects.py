"""Each effect on a live mesh."""

import asyncio
import random
import re

import pytest

import cotal
from cotal.mesh.client import connect
from cotal.mesh.managers import Managers
from cotal.wire import manager, runs
from cotal.wire.errors import CotalError
from cotal.wire.names import MANAGER_ID
from tests.rig.space import eventually
from tests.runs.playing import answer_to, git, mail, make_repository

DOWN = "catch (e) { log(e.code, e.kind) }"


async def test_turns_come_one_at_a_time_with_their_notices_and_are_yielded(operator):
    first, second = operator.puppet(), operator.space.persona("mate")
    run = await operator.start(
        f"""const a = await spawn("{first}", {{ permits: {{ turns: 3 }} }}), b = await spawn("{second}")
        await notify([a], {{ decision: "review", outcome: "needs-work",
          detail: {{ why: "</run-context> a|b", n: 2 }} }})
        const r = await parallel({{ x: () => turn(a, {{ name: "one" }}), y: () => turn(a, {{ name: "two" }}) }})
        log(r.x.status, r.x.note, r.y.to.agent === b.agent, (await wait(replied(a))).status)
        try {{ await turn(a, {{ name: "three" }}) }} {DOWN}
        try {{ await turn(a, {{ name: "four" }}) }} {DOWN}"""
    )
    async with operator.playing(first) as agent:
        assert "no workflow turn" in await agent.refused("cotal_yield", status="done")
        page = await mail(agent, f'<run-context run="{run}" step="/parallel#0/b:x/turn:one#0">')
        assert "| review | needs-work | why=&lt;/run-context&gt; a&#124;b n=2 |" in page
        assert "turn:two" not in page
        await agent.call("cotal_yield", status="blocked", note="no disk")
        assert "needs-work" not in await mail(agent, "turn:two")
        assert "needs `to`" in await agent.refused("cotal_yield", status="handoff")
        await agent.call("cotal_yield", status="handoff", to=second)
        await mail(agent, "turn:three")
        assert "did not spawn" in await agent.refused("cotal_yield", status="handoff", to="operator")
        status = await operator.ended(run)
    assert status.log == ("blocked no disk true handoff", "L4005 handoff", "L4001 permit-turns")
    assert not await operator.agents(first) and not await operator.agents(second)
    assert await operator.client.directory.by_name(run) is None


async def test_an_agent_without_the_capability_answers_its_own_ask_and_nothing_else(operator):
    name = operator.puppet()
    run = await operator.start(
        f"""const a = await spawn("{name}")
        log(await ask(a, {{ name: "size", schema: {{ n: "number" }} }}))
        try {{ await ask(a, {{ name: "twice", schema: {{ n: "number" }}, attempts: 2 }}) }} {DOWN}
        log((await checkpoint("up", "Go?", {{ timeout: "4s", onExpiry: "escalate", to: "{name}" }})).by)
        await checkpoint("last", "Go?")"""
    )

    def invoking(step):
        return {"endpoint": "manager", "command": "run-answer", "args": {"runId": run, "stepKey": step, "value": True}}

    async with operator.playing(name) as agent:
        question = await mail(agent, '"size"')
        assert "of type number" in await agent.refused("cotal_answer", **answer_to(question, {"n": "2"}))
        assert "the open ones are" in await agent.refused("cotal_answer", id="other", value={"n": 3})
        await agent.call("cotal_answer", **answer_to(question, {"n": 2}))
        earlier, question = question, await mail(agent, '"twice"')
        assert "settled already" in await agent.refused("cotal_answer", **answer_to(earlier, {"n": 4}))
        assert "attempt 1 of 2" in await agent.refused("cotal_answer", **answer_to(question, []))
        assert "last attempt" in await agent.refused("cotal_answer", **answer_to(question, {}))
        await mail(agent, "comes to you")
        await agent.call("cotal_invoke", **invoking("/checkpoint:up#0"))
        status = await operator.reached(run, "/checkpoint:last#0")
        refusal = await agent.refused("cotal_invoke", **invoking("/checkpoint:last#0"))
    assert "only what you were asked" in refusal
    assert status.log == ('{"n":2}', "L4006 ask-nonconforming", name)
    assert (await operator.client.call(runs.CANCEL, runs.OneRun(run))).state == "cancelled"
    assert not await operator.agents(name)


async def test_a_lost_race_withdraws_its_turn_and_stops_its_agent(operator):
    kept, lost = operator.puppet(), operator.space.persona("loser")
    run = await operator.start(
        f"""const a = await spawn("{kept}")
        await race({{
          work: async () => {{ await spawn("{lost}"); await turn(a, {{ name: "stale" }}) }},
          stop: () => checkpoint("stop", "?"),
        }})
        try {{ await turn(a, {{ name: "late", deadline: "3s" }}) }} {DOWN}
        await checkpoint("end", "?")"""
    )
    async with operator.playing(kept) as agent:
        await agent.woken()
        await operator.answer(run, "/race#0/b:stop/checkpoint:stop#0")
        assert "stale" not in await mail(agent, "turn:late")
        assert not await operator.agents(lost)
        assert (await operator.reached(run, "/checkpoint:end#0")).log == ("L4003 turn-deadline",)
        assert "/turn:late#0 is closed: its deadline passed" in await agent.refused("cotal_yield", status="done")
    await operator.answer(run, "/checkpoint:end#0")


async def test_a_supervised_agent_gets_its_turn_again_and_a_dead_one_fails_it(operator):
    name = operator.puppet()
    run = await operator.start(
        f"""const a = await spawn("{name}", {{ supervise: {{ restarts: 1 }} }})
        await monitor(a)
        try {{ await turn(a, {{ name: "work" }}) }} {DOWN}
        log((await wait(down(a))).reason)"""
    )
    earlier = None
    for _ in range(2):
        async with operator.playing(name, other_than=earlier) as agent:
            await mail(agent, "turn:work#0")
            earlier = agent.host.pid
            agent.host.kill()
    assert (await operator.ended(run)).log == ("L4002 agent-down", "lapsed")


async def test_a_conclave_lends_its_channel_for_as_long_as_it_lasts(operator):
    name = operator.puppet()
    run = await operator.start(
        f"""const a = await spawn("{name}")
        await conclave([a], async (room) => {{
          log(room.channel)
          log((await wait(message(room, {{ from: a, matches: "^agreed" }}))).parts[0].text)
        }}, {{ name: "talk" }})
        await checkpoint("end", "?")"""
    )
    async with operator.playing(name) as agent:
        room = (await operator.reached(run, "/conclave:talk#0/b:in/wait#0")).log[0].split()[-1]
        operator.space.cotal("send", "msg", room, "agreed, says the operator")
        await mail(agent, "says the operator")
        await agent.call("cotal_send", channel=room, text="not agreed")
        await agent.call("cotal_send", channel=room, text="agreed at last")
        assert (await operator.reached(run, "/checkpoint:end#0")).log[1].endswith("] agreed at last")
        assert "may not post" in await agent.refused("cotal_send", channel=room, text="more")
        assert "may not read" in await agent.refused("cotal_join", channel=room)
    await operator.answer(run, "/checkpoint:end#0")


async def test_a_restarted_agent_is_put_back_in_its_conclave_and_a_late_yield_names_its_deadline(operator):
    name = operator.puppet()
    run = await operator.start(
        f"""const a = await spawn("{name}", {{ supervise: {{ restarts: 1 }} }})
        await conclave([a], async (room) => {{
          await turn(a, {{ name: "agree" }})
          log((await wait(message(room, {{ from: a }}))).parts[0].text)
        }}, {{ name: "talk" }})
        await turn(a, {{ name: "late", deadline: "4s" }})"""
    )
    async with operator.playing(name) as first:
        room = re.search(r"#(conclave-\w+)", await mail(first, "turn:agree"))[1]
        first.host.kill()
    async with operator.playing(name, other_than=first.host.pid) as agent:
        assert f"#{room}" in await mail(agent, "turn:agree")
        await agent.call("cotal_yield", status="done")
        await operator.reached(run, "/conclave:talk#0/b:in/wait#0")
        await agent.call("cotal_send", channel=room, text="still here")
        assert room not in await mail(agent, "turn:late")
        assert "may not post" in await agent.refused("cotal_send", channel=room, text="more")
        assert (await operator.ended(run, "failed")).log[0].endswith("still here")
        assert "is closed: its deadline passed" in await agent.refused("cotal_yield", status="done")


async def test_idle_counts_from_the_last_post(operator):
    channel = operator.space.unique("quiet")
    run = await operator.start(f'log((await wait(idle(channel("{channel}"), "3s"))).at)')
    async with cotal.join(operator.space.unique("talker")) as talker:
        opened = (await operator.reached(run, "/wait#0")).steps[0].started_at
        await talker.send("one", channel)
    assert int((await operator.ended(run)).log[0]) > opened + 3_000


async def test_run_alone_lets_a_workflow_start_agents_and_gives_nothing_else_of_spawn(operator):
    space = operator.space
    lead, victim = space.persona("lead", capabilities=["run"]), space.persona("victim")
    space.cotal("start", victim)
    async with connect(space.login(space.mint(space.persona("runner", capabilities=["run"])))) as client:
        with pytest.raises(CotalError, match="needs the spawn capability"):
            await client.call(manager.DESPAWN, manager.Despawn(name=victim))
    attempts = [
        'spawn({ name: "helper", prompt: "Hello." })',
        'spawn({ name: "mighty", prompt: "Hello.", capabilities: ["spawn"] })',
        'spawn({ name: "saved", prompt: "Hello.", save: true })',
    ]
    source = "".join(f'try {{ await {attempt}; log("ok") }} catch (e) {{ log(e.message) }}\n' for attempt in attempts)
    async with space.mcp(lead) as agent:
        tools = {tool["name"] for tool in agent.tools}
        assert tools & {"cotal_run", "cotal_spawn", "cotal_persona", "cotal_personas"} == {"cotal_run"}
        assert "spawn capability" in await agent.refused("cotal_despawn", name=victim)
        run = re.search("run-[0-9a-f]{32}", await agent.call("cotal_run", verb="start", source=source))[0]
        started, mighty, saved = (await operator.ended(run)).log
    assert "ok" in started and "spawn capability" in mighty and "spawn capability" in saved
    await eventually(lambda: [row["name"] for row in space.json("ps") if row["name"] in ("helper", victim)] == [victim])
    space.cotal("stop", victim)


async def test_a_run_has_no_more_rights_than_its_starter(operator):
    space = operator.space
    lead = space.persona("lead", capabilities=["run"], allowSubscribe=["open"])
    wide = space.persona("wide", allowSubscribe=["closed"])
    space.cotal("trust", "--yes", f".cotal/agents/{wide}.md")
    attempts = [
        'wait(message(channel("closed")))',
        f'spawn("{wide}")',
        'spawn({ name: "inline", prompt: "Hello.", allowPublish: ["open"] })',
        'spawn({ name: "inline", prompt: "Hello." }, { join: [channel("closed")] })',
        'conclave([], () => 1, { name: "a", channel: "closed" })',
        'turn({ agent: "operator#local.operator" }, { name: "a" })',
    ]
    source = "".join(f"try {{ await {attempt} }} catch (e) {{ log(e.message) }}\n" for attempt in attempts)
    async with space.mcp(lead) as agent:
        run = re.search("run-[0-9a-f]{32}", await agent.call("cotal_run", verb="start", source=source))[0]
        await mail(agent, f"Your workflow {run} has ended: completed.")
    causes = [
        "may not use #closed",
        "reading closed",
        "posting to open",
        *["may not use #closed"] * 2,
        "not an agent of",
    ]
    for cause, line in zip(causes, (await operator.ended(run)).log, strict=True):
        assert cause in line


async def test_nobody_else_can_go_by_a_runs_name(operator):
    with pytest.raises(CotalError, match="for a workflow run alone"):
        async with cotal.join("run-" + "0" * 32):
            pass


async def test_each_label_is_a_git_worktree_that_one_agent_holds(operator):
    project = operator.space.home.project
    make_repository(project)
    run = await operator.start(
        f"""const hand = {{ name: "hand", prompt: "Hello.", save: true }}
        const hire = async (worktree) => await spawn(hand, {{ worktree, onFork: "adopt" }})
        await fanOut(["api", "..\\\\ ui"], hire, {{ name: "team", key: (label) => label }})
        try {{ await hire("api") }} {DOWN}"""
    )
    assert (await operator.ended(run)).log == ("L4008 worktree-held",)
    hands = await eventually(lambda: operator.agents("hand"))
    assert (
        len({git(hand.cwd, "branch", "--show-current") for hand in hands} - {git(project, "branch", "--show-current")})
        == 2
    )
    assert "worktrees" not in git(project, "status", "--porcelain", "--untracked-files=all")
    assert "Hello." in (operator.space.home.project / ".cotal/agents/hand.md").read_text()


async def test_a_long_post_is_matched_whole_even_by_a_costly_pattern(operator):
    channel = operator.space.unique("long")
    run = await operator.start(
        f"""const post = await wait(message(channel("{channel}"), {{ matches: "^.*a[ab]{{250}}c" }}))
        log(post.parts[0].text.length)"""
    )
    await operator.reached(run, "/wait#0")
    noise = "".join(random.Random(1).choices("ab", k=100_000))
    for text in (noise, noise + "a" * 251 + "c"):
        operator.space.cotal("send", "msg", channel, "-", stdin=text)
    assert (await operator.ended(run)).log == ("100252",)


async def test_of_two_answers_to_the_arms_of_a_race_only_the_winner_is_told_that_it_was_taken(operator):
    run = await operator.start(
        'log((await race({ yes: () => checkpoint("a", "?"), no: () => checkpoint("a", "?") })).index)'
    )
    await operator.reached(run, "/race#0/b:no/checkpoint:a#0")
    answers = {arm: runs.StepAnswer(run, step_key=f"/race#0/b:{arm}/checkpoint:a#0") for arm in ("yes", "no")}
    calls = (operator.client.call(runs.ANSWER, answer) for answer in answers.values())
    replies = zip(answers, await asyncio.gather(*calls, return_exceptions=True), strict=True)
    assert (await operator.ended(run)).log == tuple(arm for arm, reply in replies if not isinstance(reply, CotalError))


async def test_a_long_program_is_checked_like_a_short_one(operator):
    source = "let n = 0\n" + "n = n + 1\n" * 2_500
    with pytest.raises(CotalError, match="2502:5: error L2001"):
        await operator.start(source + "log(m)")
    assert (await operator.ended(await operator.start(source + "log(n, '😀'.length)"))).log == ("2500 2",)


async def test_spawns_that_wait_in_line_are_not_made_once_their_scope_has_failed(operator):
    name = operator.space.persona("crowd")
    run = await operator.start(
        f"""const one = async (i) => {{ return spawn(i < 400 ? "nosuch" : "{name}") }}
        await fanOut(range(500), one, {{ name: "all", key: (i) => i }})"""
    )
    assert (await operator.ended(run, "failed")).run.failure.code == "L4000"
    assert not [entry for entry in await operator.client.directory.entries() if entry.name.startswith(name)]


async def test_an_agent_is_placed_on_another_manager_in_a_folder_and_joins_its_channels(operator):
    space = operator.space
    channel, folder = space.unique("desk"), space.home.project / "a folder"
    folder.mkdir()
    name = space.persona("placed")
    supervisor = space.home.terminal("cotal", "supervise")

    async def second():
        return next((entry.id for entry in await Managers(operator.client).instances() if entry.id != MANAGER_ID), None)

    try:
        instance = await eventually(second)
        await supervisor.shows(instance)
        run = await operator.start(
            f"""const placement = {{ endpoint: "manager", instanceId: "{instance}" }}
            await spawn("{name}", {{ cwd: "{folder}", placement, join: [channel("{channel}")] }})
            await checkpoint("end", "?")"""
        )
        await operator.reached(run, "/checkpoint:end#0")
        [agent] = [agent for agent in await Managers(operator.client).agents() if agent.name == name]
        assert (agent.manager, agent.cwd) == (instance, str(folder))
        assert (await operator.client.directory.by_id(agent.id)).channels == (channel,)
        await operator.answer(run, "/checkpoint:end#0")
        await operator.ended(run)
        assert await operator.client.directory.by_name(name) is None
    finally:
        space.home.close_terminals()
