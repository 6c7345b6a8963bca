"""Tasks with real hosts at both ends."""

import asyncio
import re
import threading

import psutil
import pytest

from tests.rig.model import Model
from tests.rig.puppet import impatient_space
from tests.rig.script import DEADLINE, Hold, call, say
from tests.rig.space import eventually
from tests.rig.team import Member, Team, team_on
from tests.rig.variant import variants

pytestmark = pytest.mark.hosts

HOSTS = {host.pin: host for host in variants()}


def start(team, *flags, **keys):
    name, script = team.persona(**keys)
    return name, script, lambda: team.space.cotal("start", name, "--wait", "120", *flags)


@pytest.mark.parametrize("foreground", [False, pytest.param(True, marks=pytest.mark.long)])
async def test_what_claude_code_says_on_its_own_screen_reaches_whoever_asked(foreground):
    with team_on(HOSTS["claude"]) as team:
        space = team.space
        name, script, launch = start(team, "--prompt", "Review the last commit")
        script.on("Review the last commit", say("It leaks a file. Shall I fix it?"))
        if foreground:
            team.spawn(name, script, "--prompt", "Review the last commit")
        else:
            await asyncio.to_thread(launch)
        (finding,) = await eventually(lambda: space.json("inbox"))
        assert (finding["from"]["name"], finding["text"]) == (name, "It leaks a file. Shall I fix it?")
        assert space.json("tasks")[0]["move"]["party"] == "operator"

        script.on("Yes, fix it", say("Fixed."))
        space.cotal("send", "dm", name, "Yes, fix it")
        assert (await eventually(lambda: space.json("inbox")))[0]["text"] == "Fixed."
        assert space.json("tasks") == []

        script.on("Which port", call("cotal_dm", to="operator", text="On it"), call("Glob", pattern="*"), say("8080"))
        assert await asyncio.to_thread(space.cotal, "ask", name, "Which port?") == "8080\n"


@pytest.fixture(scope="module")
def claude_trio():
    """A lead, the worker that it starts, and a reviewer, all on Claude Code."""
    with Model() as model, impatient_space("claude", stalledAfter="10m", stuckAfter="3s") as space:
        HOSTS["claude"].configure(space.home, model)
        team = Team(space, model)
        lead, worker, reviewer = team.persona(capabilities=["spawn"]), team.persona(), team.persona()
        lead[1].on("Hire", call("mcp__cotal__cotal_spawn", name=worker[0]))
        for name, _ in (lead, reviewer):
            space.cotal("start", name, "--wait", "120")
        space.cotal("send", "dm", lead[0], "Hire a worker")
        yield space, lead, worker, reviewer


@pytest.fixture
async def trio(claude_trio):
    space, *agents = claude_trio
    await agents[0][1].saw("Started")
    members = [Member(space, name, script, space.home.terminal("cotal", "attach", name)) for name, script in agents]
    for member in members:
        await member.rests()
    yield members
    for member in members:
        member.model.reset()
    space.home.close_terminals()


LOOK = call("Glob", pattern="*")


def delegate(lead, worker, text, *more):
    lead.model.on("Hand out", call("cotal_dm", to=worker.name, text=text, mode="task"), *more)
    lead.dm("Hand out the next one")


async def test_a_clarifying_question_on_claude_code_leaves_the_task_open(trio):
    lead, worker, _ = trio
    worker.model.on("Export the orders", LOOK, call("cotal_dm", to=lead.name, text="Commas or tabs?"), say("I asked."))
    lead.model.on("Commas or tabs?", call("cotal_dm", to=worker.name, text="Use tabs"))
    worker.model.on("Use tabs", LOOK, say("Exported with tabs."))
    delegate(lead, worker, "Export the orders")
    await lead.model.saw("> Exported with tabs.")


async def test_a_claude_code_that_waits_for_a_reviewer_wakes_its_lead_only_with_the_outcome(trio):
    lead, worker, reviewer = trio
    worker.model.on("Fix the parser", LOOK, call("cotal_dm", to=reviewer.name, text="Review my fix"), say("I wait."))
    reviewer.model.on("Review my fix", review := Hold(call("cotal_dm", to=worker.name, text="Looks good")))
    worker.model.on("Looks good", say("Fixed and reviewed."))
    delegate(lead, worker, "Fix the parser")
    await eventually(lambda: any(task["move"]["who"] == reviewer.name for task in lead.space.json("tasks")))
    review.release()
    told = await lead.model.saw("> Fixed and reviewed.")
    assert told.text.count('to your request "Fix the parser"') == 1


async def test_a_long_permission_prompt_on_claude_code_does_not_use_up_the_notice(trio):
    lead, worker, _ = trio
    worker.model.on("Make the release", call("Bash", command="touch release"), say("The release is made."))
    delegate(lead, worker, "Make the release")
    await lead.model.saw('"Make the release": blocked on approval')
    await asyncio.to_thread(lead.space.cotal, "approve", worker.name)
    await lead.model.saw("> The release is made.")


async def test_a_report_from_claude_code_after_a_follow_up_closes_the_task(trio):
    lead, worker, _ = trio
    worker.model.on("Sort the rows", working := Hold(LOOK))
    worker.model.on("By date, please", call("cotal_dm", to=lead.name, text="Sorted by date."))
    thinking = Hold(call("cotal_dm", to=worker.name, text="By date, please"))
    delegate(lead, worker, "Sort the rows", thinking, say("Both sent."))
    await working.reached()
    thinking.release()
    await lead.terminal.shows("Both sent.")
    working.release()
    await lead.model.saw("Sorted by date.")
    await eventually(lambda: "Sort the rows" not in [task["title"] for task in lead.space.json("tasks")])


@pytest.mark.parametrize(
    "host",
    [pytest.param(host, id=host.id, marks=[] if host.pin == "pi" else [pytest.mark.long]) for host in variants()],
)
async def test_the_card_gives_the_whole_task_after_a_compaction_and_after_a_resume(host, monkeypatch):
    text = f"Write the manual. {'Explain one more thing. ' * 500}End with the index."
    with team_on(host) as team:
        name, script, launch = start(team, *host.flags, agent=host.agent)
        await asyncio.to_thread(launch)
        agent = Member(team.space, name, script, team.space.home.terminal("cotal", "attach", name))

        async def next_turn(prompt):
            """Returns all that is shown, in however many requests, from this DM on."""
            since = len(script.requests)
            agent.dm(prompt)
            await script.saw(prompt)
            await agent.rests()
            return script.requests[since:]

        task = team.space.cotal("tasks", "add", text, "--to", name).strip()
        assert f"You are {name} in the Cotal space" in (await script.saw("End with the index.")).text
        await agent.rests()
        if not host.no_compaction:
            for number in range(12 if host.agent == "hermes" else 0):  # it compacts only a longer conversation
                await next_turn(f"Remark {number}. {'More words. ' * 200}")
            summary = say("## Objective\n- In short: a manual.")
            with monkeypatch.context() as patch:
                patch.setattr("tests.rig.model.OK", summary)
                script.on("", summary, always=True)
                await asyncio.to_thread(team.space.cotal, "compact", name)
                script.reset()
            requests = await next_turn("After the compaction")
            after = "".join(request.text.rpartition("In short: a manual.")[2] for request in requests)
            assert f'{task} "Write the manual.' in after and "End with the index." in after

        await asyncio.to_thread(team.space.cotal, "restart", name, "--wait", "120")
        before = script.requests[-1].text.count("Your current task:") if host.reopens else 0
        assert (await next_turn("After the resume"))[-1].text.count("Your current task:") > before


class Builder:
    """A model that looks round, waits for the test's leave, and closes its task."""

    def __init__(self, leave):
        self.leave, self.step = leave, None

    def __call__(self, request):
        if steps := re.findall(r">STEP-(\d)</channel>", request.new):
            self.step = int(steps[-1])
            return call("cotal_roster")
        if "present in" in request.new and (step := self.step):
            self.leave[step].wait(3 * DEADLINE)
            return call("cotal_task", verb="done", text=f"BUILT-{step}.")
        return say("ok")


@pytest.mark.long
async def test_six_dependent_tasks_end_done_once_through_a_compaction_a_reboot_and_a_kill():
    leave = {step: threading.Event() for step in range(1, 7)}
    after = {1: [], 2: [], 3: [1], 4: [2], 5: [3, 4], 6: [5]}
    with team_on(HOSTS["claude"], HOSTS["codex"], HOSTS["pi"]) as team:
        space = team.space

        async def reaches(**states):
            def board():
                rows = {task["id"]: task for task in space.json("tasks", "--all")}
                return all(rows.get(id, {}).get("state") == state for id, state in states.items()) and rows

            return await eventually(board, 2 * DEADLINE)

        builders = {}
        for host in ("codex", "pi"):
            name, builders[name], launch = start(team, agent=host, role="builder")
            builders[name].on("", Builder(leave), always=True)
            await asyncio.to_thread(launch)
        name, script, launch = start(team)
        plan = [{"text": f"STEP-{step}", "after": before} for step, before in after.items()]
        script.on("Plan it", call("cotal_task", verb="add", to="@builder", plan=plan), say("Now I wait."))
        await asyncio.to_thread(launch)
        lead = Member(space, name, script, space.home.terminal("cotal", "attach", name))
        try:
            lead.dm("Plan it")
            rows = await reaches(T1="active", T2="active", T6="waiting")
            assert {rows["T1"]["assignee"], rows["T2"]["assignee"]} == set(builders)

            await lead.rests()
            await lead.terminal.submit("/compact")
            await lead.terminal.shows("Compacted")
            await lead.terminal.submit("What do you wait for?")
            remembered = await script.saw("What do you wait for?")
            assert "Tasks that you wait for" in remembered.text and 'T6 "STEP-6"' in remembered.text
            await lead.rests()

            leave[1].set(), leave[2].set()
            await reaches(T3="active", T4="active")
            space.cotal("down")
            space.up()
            await asyncio.to_thread(space.cotal, "resume", "--all")
            leave[3].set(), leave[4].set()

            doomed = (await reaches(T5="active"))["T5"]["assignee"]
            (survivor,) = set(builders) - {doomed}
            host = psutil.Process(next(row["pid"] for row in space.json("ps") if row["name"] == doomed))
            for process in [host, *host.children(recursive=True)]:
                process.kill()
            second = await builders[survivor].saw(lambda request: ">STEP-5<" in request.new)
            assert all(words in second.new for words in (f"{doomed} had it", "> BUILT-3.", "> BUILT-4."))
        finally:
            for event in leave.values():
                event.set()
        rows = await reaches(**{f"T{step}": "done" for step in after})
        assert len(rows) == 6 and rows["T5"]["assignee"] == survivor
        woken = await script.saw("BUILT-6.")
        assert [woken.text.count(f">BUILT-{step}.") for step in after] == [1] * 6
