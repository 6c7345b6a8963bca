"""Approvals, usage and limits on a real Claude Code."""

import asyncio
import re
import time

import pytest

from cotal.features.approvals.contract import DECIDE, LIST_APPROVALS, Decision
from cotal.mesh.client import connect
from cotal.wire.commands import Nothing
from tests.hosts.claude.team import claude_team
from tests.rig.script import Hold, call, fail, say
from tests.rig.space import eventually
from tests.rig.terminal import ENTER, ESC
from tests.rig.variant import FRUIT_QUESTION

pytestmark = pytest.mark.hosts

UP = "\x1b[A"


@pytest.fixture(scope="module")
def running():
    with claude_team() as team:
        yield team, team.spawn(*team.persona())


@pytest.fixture
def team(running):
    return running[0]


@pytest.fixture
async def agent(running):
    member = await running[1].started()
    yield member
    member.model.reset()
    await member.rests()


async def open_approval(agent):
    presence = await agent.presence(status="waiting")
    async with connect(agent.space.login()) as client:

        async def listed():
            return (await client.call(LIST_APPROVALS, Nothing(), instance=presence.card.id)).approvals

        (approval,) = await eventually(listed)
    return approval


async def decide(agent, approval, **decision):
    async with connect(agent.space.login()) as client:
        await client.call(DECIDE, Decision(agent=agent.name, approval=approval.id, **decision))


async def test_the_operator_allows_one_request_and_denies_the_next(agent):
    file = agent.space.home.project / "made.txt"
    steps = call("Write", file_path=str(file), content="one\ntwo\n"), call("Bash", command="rm made.txt")
    agent.model.on("make it", *steps)
    agent.dm("make it")
    assert (await open_approval(agent)).details.endswith("+one\n+two")
    await agent.terminal.shows("Do you want to")
    agent.space.cotal("approve", agent.name)
    await agent.presence(status="waiting", activity="Bash")
    assert "rm made.txt" in agent.space.cotal("approve", agent.name, "--deny", "keep that file")
    await agent.model.saw("The operator denied this: keep that file")
    assert file.read_text() == "one\ntwo\n"


async def test_an_answer_at_the_terminal_comes_first(agent):
    gate = agent.space.home.project / "gate"
    agent.model.on("wait there", call("Bash", command=f"touch began; until test -e {gate}; do sleep 0.1; done"))
    agent.dm("wait there")
    await agent.terminal.shows("Do you want to proceed?")
    await asyncio.sleep(0.5)  # the dialog ignores keys that come too soon after it opens
    agent.terminal.type(ENTER)
    await eventually(gate.with_name("began").exists)
    agent.space.refused("approve", agent.name, "--deny", "too late")
    gate.touch()


async def test_of_parallel_dialogs_only_the_unanswered_stay_listed(agent):
    home = agent.space.home
    files = [home.write(home.project.parent / f"{name}.txt", name) for name in ("first", "second", "third")]
    first, second, third = (call("Read", file_path=str(file)) for file in files)
    agent.model.on("read them", first + second + third + call("AskUserQuestion", questions=[FRUIT_QUESTION]))
    agent.dm("read them")

    async def lists(*wanted):
        def listed():
            return re.findall(r"first|second|third|Which fruit", agent.space.cotal("approve", agent.name, "--show"))

        await eventually(lambda: sorted(listed()) == sorted(wanted))

    async def answer_at_the_terminal(shown):
        await agent.terminal.shows(shown)
        await asyncio.sleep(0.5)
        agent.terminal.type(ENTER)

    await lists("first", "second", "third", "Which fruit")
    await answer_at_the_terminal("Which fruit?")
    await lists("first", "second", "third")
    await answer_at_the_terminal(f"Read({files[0]})")
    await lists("second", "third")
    oldest = re.search(r"--id (\w+)", agent.space.cotal("approve", agent.name, "--show"))[1]
    agent.space.cotal("approve", agent.name, "--id", oldest)
    await agent.terminal.shows(f"Read({files[2]})")
    await lists("third")
    agent.space.cotal("approve", agent.name)


async def test_a_question_is_answered_by_its_choices(agent):
    options = [{"label": label, "description": f"Use {label}"} for label in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": False}
    agent.model.on("ask me", call("AskUserQuestion", questions=[question]))
    since = len(agent.model.requests)
    agent.dm("ask me")
    approval = await open_approval(agent)
    assert [choice.label for choice in approval.questions[0].choices] == ["Red", "Blue"]
    await decide(agent, approval, allow=True, answers=(("Blue",),))
    assert '"Which colour?"="Blue"' in (await agent.model.saw("", since + 1)).new


async def test_a_subagents_request_is_shown_and_left_to_the_terminal(agent, team):
    helper = team.model.script("SUBTASK")
    helper.on("SUBTASK", call("Bash", command="touch by-helper"), say("Helped."))
    agent.model.on("delegate", call("Agent", description="d", prompt="SUBTASK"), hold := Hold(say("Handed over.")))
    agent.dm("delegate")
    await open_approval(agent)
    hold.release()
    await agent.presence(status="waiting", unfinished=False)
    await agent.terminal.shows("Do you want to proceed?", 10)
    assert (await open_approval(agent)).details == "touch by-helper"
    assert "terminal" in agent.space.refused("approve", agent.name)
    await asyncio.sleep(0.5)
    agent.terminal.type(ENTER)
    await eventually((agent.space.home.project / "by-helper").exists)
    await agent.model.saw("<task-notification>")


async def test_usage_has_the_hosts_own_figures_and_it_compacts_on_request(team):
    agent = await team.spawn(*team.persona()).started()
    agent.model.on("count this", call("cotal_roster"))
    agent.dm("count this")

    def counted():
        return any(
            (row["name"], row["tokens"], round(row["costUsd"] or 0, 6)) == (agent.name, 30, 0.00028)
            for row in team.space.json("usage")
        )

    await eventually(counted)
    await agent.rests()
    team.space.cotal("compact", agent.name)
    agent.dm("after compacting")
    assert "count this</channel>" not in (await agent.model.saw("after compacting")).text
    agent.terminal.close()


def used_up(window: str, claim: str, resets_at: int):
    figures = {"status": "rejected", "representative-claim": claim, "reset": resets_at}
    figures |= {f"{window}-utilization": 1, f"{window}-reset": resets_at, f"{window}-status": "rejected"}
    return fail(429, {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in figures.items()})


def subscriber(team):
    return team.spawn(*team.persona(), ANTHROPIC_API_KEY="", CLAUDE_CODE_OAUTH_TOKEN="sk-ant-oat01-made-up").started()


async def test_a_usage_limit_is_waited_out_and_its_mail_is_not_repeated(team):
    agent, resets_at = await subscriber(team), int(time.time()) + 3600
    agent.model.on("over the limit", used_up("5h", "five_hour", resets_at))
    agent.dm("over the limit")
    when = time.strftime("retried after %Y-%m-%d %H:%M UTC", time.gmtime(resets_at))
    await agent.presence(lambda presence: when in (presence.fault or ""))
    team.space.cotal("wake", agent.name)
    await agent.model.saw("Act now on the Cotal mail above")
    await agent.rests()
    assert agent.times_shown("over the limit") == 1
    agent.terminal.close()


async def test_behind_the_weekly_limits_dialog_no_retry_is_promised(team):
    agent = await subscriber(team)
    agent.model.on("over the limit", used_up("7d", "seven_day", int(time.time()) + 3 * 86_400))
    agent.dm("over the limit")
    presence = await agent.presence(lambda presence: presence.fault, status="waiting")
    assert "rate_limit" in presence.fault and "retried" not in presence.fault
    await asyncio.sleep(0.5)
    agent.terminal.type(ESC)
    await agent.presence(lambda presence: "retried after" in (presence.fault or ""), status="idle")
    agent.terminal.close()


@pytest.mark.parametrize(("status", "retried"), [(500, True), (401, False)])
async def test_only_a_failure_that_passes_by_itself_is_waited_out(agent, status, retried):
    agent.model.on(f"fails with {status}", fail(status), always=True)
    agent.dm(f"fails with {status}")
    presence = await agent.presence(lambda presence: presence.fault)
    assert ("it will be retried" in presence.fault) == retried
    agent.model.reset()
    agent.space.cotal("wake", agent.name)
    await agent.rests()
    assert agent.times_shown(f"fails with {status}") == 1


async def test_mail_that_a_rewind_took_out_of_the_conversation_is_shown_again(team):
    agent = await team.spawn(*team.persona()).started()
    await agent.terminal.submit("an earlier prompt")
    await agent.terminal.shows("● ok")
    agent.model.on("rewound", fail(500))
    agent.dm("rewound")
    await agent.presence(lambda presence: presence.fault, status="idle")
    team.space.cotal("pause", agent.name)
    await agent.terminal.submit("/rewind")
    for shown, keys in (("Rewind", [UP, UP, ENTER]), ("Restore conversation", [ENTER])):
        await agent.terminal.shows(shown, 10)
        for key in keys:
            await asyncio.sleep(0.5)
            agent.terminal.type(key)
    await agent.terminal.shows("❯\xa0an earlier prompt", 10)
    since = len(agent.model.requests)
    team.space.cotal("unpause", agent.name)
    team.space.cotal("wake", agent.name)
    request = await agent.model.saw("", since)
    assert "an earlier prompt" not in request.text and request.text.count("rewound</channel>") == 1
    agent.terminal.close()


async def test_in_plan_mode_it_answers_mail_and_the_operator_decides_on_its_plan(team):
    agent = await team.spawn(*team.persona(), "--permission-mode", "read").started()
    steps = call("cotal_dm", to="operator", text="only reading"), call("ExitPlanMode")
    agent.model.on("review this", *steps)
    agent.dm("review this")
    assert (await open_approval(agent)).tool == "ExitPlanMode"
    assert "only reading" in team.space.cotal("inbox")
    team.space.cotal("approve", agent.name)
    assert "approved" in (await agent.model.saw("", since=2, within=20)).new
    agent.terminal.close()
