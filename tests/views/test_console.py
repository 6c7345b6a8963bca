"""The console, driven by Textual's pilot at 80×24 and by keys in a real tmux."""

import asyncio
import contextlib
import re
from functools import partial

import cotal
from cotal.features.usage.contract import Spend
from cotal.views.console.app import Console
from cotal.views.controller import Controller
from cotal.views.watcher import watch
from tests.features.approvals.test_approvals import COLOURS, SIZES, ask
from tests.features.landing.project import Project
from tests.manager.conftest import tmux  # noqa: F401
from tests.rig.puppet import puppet
from tests.rig.space import COTAL, eventually
from tests.rig.standin import standin_space
from tests.views.scenes import AWKWARD, AWKWARD_NAME, HUGE, answer_given, fan_out, need, start_gate, start_run, talker


class Person:
    def __init__(self, pilot):
        self.app, self.press = pilot.app, pilot.press

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, *texts):
        with contextlib.suppress(TimeoutError):
            return await eventually(lambda: all(text in self.screen for text in texts))
        raise AssertionError(f"never showed {texts}:\n{self.screen}")

    async def picks(self, tab, key):
        """Puts the cursor on a row, wherever the other tests' leavings have put it."""
        await self.press(tab)
        await eventually(lambda: any(row.key.startswith(key) for row in self.app.focused.rows))
        self.app.focused.select(next(row.key for row in self.app.focused.rows if row.key.startswith(key)))


@contextlib.asynccontextmanager
async def at_console(controller, drafts=None):
    async with Console(controller, attach=None, drafts=drafts).run_test(size=(80, 24), notifications=True) as pilot:
        yield Person(pilot)


async def test_the_operator_answers_a_checkpoint_writes_reads_receipts_and_searches(mesh, controller):
    channel = mesh.unique("room")
    async with talker(mesh, "ann", channel) as ann, at_console(controller) as person:
        run = await start_gate(mesh, "Ship it?")
        await person.picks("n", f"run {run}")
        await person.sees("checkpoint", "Ship it?")
        await person.press("enter")
        await person.sees("Approve")
        await person.press("right", "right", "enter")
        assert await answer_given(mesh, run) == "false"
        await person.picks("4", run)
        await person.sees("completed", "operator answered false")

        await person.picks("1", ann.id)
        for paused, offer in ((True, "p Unpause"), (False, "p Pause")):
            await person.press("p")
            await person.sees(offer)
            assert controller.model.team.get(ann.id).paused is paused
        await person.press("m", *"hi", "enter")
        await (await ann.receive()).reply("hello to you")
        await person.picks("3", f"{ann.id} local.operator")
        await person.sees("hi  ‹answered›", "hello to you")
        await person.picks("n", f"mail {ann.name}")
        await person.press("enter")
        await person.sees("Mark as read")
        await person.press("tab", "tab", "enter")
        await eventually(lambda: not controller.model.needs.get(f"mail {ann.name}"))

        await ann.send("a zebra\nsecond line", channel)
        await person.press("slash", *"zebra", "enter")
        await person.sees(f"{ann.name} → #{channel}")
        await person.press("enter")
        await person.sees(f"─ #{channel} ─", "      second line")


async def test_a_message_that_cannot_be_sent_is_offered_again(mesh, controller):
    async with at_console(controller) as person:
        await person.press("4", "m", *"zz", "enter", *"kept", "enter")
        await person.sees("No peer is named 'zz'", "kept")


async def test_enter_twice_in_quick_succession_sends_once(mesh, controller):
    async with talker(mesh, "ann") as ann, at_console(controller) as person:
        await person.picks("1", ann.id)
        await person.press("m", *"once")
        for _ in range(2):  # both are queued before the form has closed, as in a paste or on a slow line
            await person.app.focused.action_submit()
        assert (await ann.receive()).text == "once"
        await person.sees(f"Sent to {ann.name}.")
        assert [post.text for post in (await controller.conversation(f"{ann.id} local.operator")).posts] == ["once"]


async def test_markup_and_escapes_stay_text_and_a_huge_message_is_cut(mesh, controller):
    channel = mesh.unique("room")
    async with (
        cotal.join("awkward", name=AWKWARD_NAME, subscribe=[channel], allow_publish=[channel]) as odd,
        at_console(controller) as person,
    ):
        await odd.status("waiting", "[/nothing] \x1b[31m")
        await odd.send(AWKWARD, channel)
        await person.sees(f"{AWKWARD_NAME} → #{channel}", "[/nothing] �[31m", "loud[/]")
        await person.picks("1", odd.id)
        await person.press("enter")
        await person.sees(f"─ {AWKWARD_NAME} ─", "Blocked on [/nothing]")
        await person.press("escape")
        await odd.send(HUGE, channel)
        await person.picks("2", f"#{channel}")
        await person.sees("982,000 more characters")
        await person.press("enter", "home")
        await person.sees("held: End returns", "<script>")
        assert "\x1b" not in person.screen


async def test_an_observer_is_offered_no_action_and_no_dms(mesh):
    creds = mesh.mint(mesh.unique("eye"), "--profile", "observer")
    async with watch(mesh.login(creds)) as watcher, at_console(Controller(watcher)) as person:
        await person.press("m", "3")
        await person.sees("read-only", "Agents", "Quit")
        assert "Message" not in person.screen and "DMs" not in person.screen


async def test_in_a_real_tmux_the_operator_starts_attaches_to_and_stops_an_agent(mesh, tmux):  # noqa: F811
    name = mesh.persona("aaa", "keys")
    tmux.env |= mesh.home.env
    command = f"{COTAL} console; echo exit $?; cat"
    tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", str(mesh.home.project), command)

    async def after(keys, wanted):
        tmux("send-keys", *keys)
        with contextlib.suppress(TimeoutError):
            return await eventually(lambda: wanted in tmux("capture-pane", "-p"))
        raise AssertionError(f"never showed {wanted!r}:\n{tmux('capture-pane', '-p')}")

    await after([], "Quit")
    await after(["s"], "Persona")
    await after([name, *["Enter"] * 5], "standin")
    await after([], f"Started {name}")
    await after(["1", "Home"], "Attach")
    await after(["Enter"], f"{name} has joined")
    tmux("send-keys", "a")
    await eventually(lambda: "Transcript" not in (screen := tmux("capture-pane", "-p")) and "has joined" in screen)
    await after(["hello", "Enter"], "typed hello at 80x2")
    await after(["C-]"], "Transcript")
    await after(["x"], f"Stop {name}?")
    await after(["Enter"], "Transcript")
    await eventually(lambda: mesh.json("ps") == [])
    await after(["q"], "exit 0")


async def test_enter_twice_approves_nothing_and_a_request_is_allowed_after_it_was_seen(mesh, controller):
    async with puppet(mesh, "ann") as ann, at_console(controller) as person:
        answers = await ask(ann, details="git push\ngit tag v2")
        await person.picks("n", f"approval {ann.id}")
        await person.press("enter", "enter")
        await person.sees("Needs you")
        assert not answers
        await person.press("enter")
        await person.sees("git tag v2", "Allow")
        await person.press("right", "right", "enter")
        assert (await eventually(lambda: answers))[0].allow

        answers = await ask(ann, tool="a question", details="", questions=(COLOURS, SIZES))
        await person.sees("Which colour?")
        await person.picks("n", f"approval {ann.id}")
        await person.press("enter")
        await person.sees("2. Blue")
        await person.press("2", "enter", *"1,3", "enter")
        assert (await eventually(lambda: answers))[0].answers == (("Blue",), ("S", "L"))


async def test_an_answer_that_does_not_fit_is_refused_and_its_draft_outlasts_a_restart(mesh, controller, tmp_path):
    run = await start_gate(mesh, "How many?", '{ days: "number" }')
    async with at_console(controller, tmp_path / "drafts") as person:
        await person.picks("n", f"run {run}")
        await person.press("enter", *"1,5", "enter")
        await person.sees("days takes a number")
        await person.press("escape")
    async with at_console(controller, tmp_path / "drafts") as person:
        await person.picks("n", f"run {run}")
        await person.press("enter")
        await person.sees("1,5")
        await person.press("backspace", "backspace", "enter")
        assert await answer_given(mesh, run) == '{"days":1}'


async def test_a_hit_opens_in_place_history_pages_both_ways_and_code_keeps_its_lines(mesh, controller):
    channel = mesh.unique("room")
    async with talker(mesh, "ann", channel) as ann, at_console(controller) as person:
        for number in range(150):
            await ann.send(f"note {number}{' okapi' * (number == 30)}.", channel)
        await ann.send("A **patch**:\n```py\nif a:\n    b()\n```", channel)
        await person.sees("A patch:", "│ if a:", "│     b()")
        await person.press("slash", *"okapi", "enter")
        await person.sees("note 30 okapi")
        await person.press("enter")
        await person.sees("note 29.", "note 30 okapi", "note 31.")

        async def reached(key, wanted):
            await person.press(key)
            return re.search(wanted, person.screen)

        for key, wanted in (("home", "note 0"), ("pagedown", r"note 6\d"), ("end", "note 149")):
            await eventually(partial(reached, key, wanted))


async def test_the_board_a_diff_and_usage(monkeypatch):
    with standin_space() as space:
        space.home.enter(monkeypatch)
        name = Project(space).agent("worker", {"src/app.txt": "first\nsecond\n"})
        async with (
            watch(space.login()) as watcher,
            at_console(Controller(watcher)) as person,
            puppet(space, "ann") as ann,
        ):
            await person.press("7")
            await person.sees("1 commit ahead")
            await person.press("enter")
            await person.sees("2 +second")
            await person.press("end", "enter", *"why", "enter")
            await person.sees(f"T1 for {name}")
            assert "src/app.txt:2: why" in space.cotal("tasks", "show", "T1")
            await person.press("escape", "6", "t", *ann.name, "enter", *"Parse")
            await person.press("enter")
            await person.sees("Parse", f"{ann.name}'s move for")
            ann.session.usage.spent(Spend(input=1_200, cost_usd=1.25))
            await person.press("8")
            await person.sees("1,200 tokens", "$1.25 today")


async def test_a_failed_run_is_dismissed_and_a_crashed_agent_resumed(mesh, controller):
    run, name = await start_run(mesh, fan_out("Quick?", "eu", timeout="1s")), mesh.persona("fragile")
    await controller.start(name)
    async with at_console(controller) as person:
        await person.picks("n", f"failed {run}")
        await person.sees("r Retry", "z Dismiss")

        async def pressed(key, done):  # a key does nothing while its row has only just moved
            await person.press(key)
            return done()

        await eventually(partial(pressed, "z", lambda: not controller.model.needs.get(f"failed {run}")))
        await controller.send(name, "crash")
        notice = await eventually(lambda: need(controller.model, "notice"))
        await controller.mark_read(notice.mail)
        await person.picks("1", next(who.key for who in controller.model.team if who.name == name))
        await person.sees("stopped", "r Resume")
        await person.press("r")
        await person.sees(f"Resumed {name}")
    await controller.stop(name)
    mesh.cotal("inbox")


async def test_the_team_shows_tags(mesh, controller):
    async with talker(mesh, "ann", tags=["edit", "test"]) as ann, at_console(controller) as person:
        await person.picks("1", ann.id)
        await person.sees("edit, test")


async def test_a_channel_gets_its_history_although_the_dms_were_opened_while_it_was_read(mesh, controller, monkeypatch):
    channel, arrives, read = mesh.unique("room"), asyncio.Event(), controller.conversation

    async def slowly(*args):
        await arrives.wait()
        return await read(*args)

    monkeypatch.setattr(controller, "conversation", slowly)
    async with talker(mesh, "ann", channel) as ann, talker(mesh, "bob", channel) as bob:
        await ann.send("said earlier", channel)
        await ann.dm(bob.name, "hello")
        await bob.receive()
        await eventually(lambda: {"said earlier", "hello"} <= {post.text for post in controller.model.posts})
        async with at_console(controller) as person:
            await person.picks("2", f"#{channel}")
            await person.sees(f"─ #{channel} ─")
            await person.press("3", "2")
            arrives.set()
            await person.sees("said earlier")
