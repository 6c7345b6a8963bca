"""Tasks with real hosts at both ends."""

import asyncio
import re
import threading

import psutil
import pytest

from tests.rig.script import DEADLINE, call, say
from tests.rig.space import eventually
from tests.rig.team import Member, team_on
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
