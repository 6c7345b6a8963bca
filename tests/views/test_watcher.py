"""The read model and the controller on a real mesh, and `cotal console` into a pipe."""

import asyncio
import contextlib
import json
import subprocess

import pytest

from cotal.mesh.managers import Managers
from cotal.views.controller import Controller
from cotal.views.watcher import watch
from cotal.wire import presence
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.policy import Policy
from tests.rig.puppet import puppet
from tests.rig.space import COTAL, TIMEOUT, eventually
from tests.views.scenes import AWKWARD, answer_given, need, start_gate, talker


@contextlib.asynccontextmanager
async def piped(mesh, *flags):
    """Gives a function that reads lines up to the one with some text."""
    process = await asyncio.create_subprocess_exec(
        COTAL, "console", *map(str, flags), env=mesh.home.env, cwd=mesh.home.project, stdout=subprocess.PIPE
    )

    async def until(wanted):
        lines = [""]
        while wanted not in lines[-1]:
            lines.append((await asyncio.wait_for(process.stdout.readline(), TIMEOUT)).decode())
            assert lines[-1], lines
        return lines[1:]

    try:
        await until("mesh" if "--json" in flags else "watching")
        yield until
    finally:
        process.terminate()
        await process.communicate()


async def test_a_pipe_gets_a_line_for_each_event_and_an_observer_gets_no_dms(mesh):
    channel, creds = mesh.unique("room"), mesh.mint(mesh.unique("eye"), "--profile", "observer")
    async with (
        talker(mesh, "ann", channel) as ann,
        talker(mesh, "bob") as bob,
        piped(mesh) as lines,
        piped(mesh, "--json", "--creds", creds) as records,
    ):
        await ann.dm(bob.name, "between us")
        await lines(f"{ann.name} → {bob.name}: between us")
        await (await bob.receive()).reply("yes")
        await lines(f"receipt {ann.name} → {bob.name}: answered")
        await ann.send(f"one\n{AWKWARD}", channel)
        assert "\x1b" not in (await lines(f"{ann.name} → #{channel}: one ⏎ <img"))[-1]
        await ann.status("waiting", "Bash: make")
        await lines(f"NEEDS YOU (blocked) {ann.name}: Bash: make")
        observed = [json.loads(line) for line in await records("Bash: make")]
        assert {record["kind"] for record in observed if record["event"] == "message"} <= {"channel"}
        assert "between us" not in str(observed)
        assert {row["name"] for row in mesh.json("roster")} == {ann.name, bob.name}


async def test_an_observer_can_neither_act_nor_read_mail_and_an_agent_cannot_watch(mesh):
    async with talker(mesh, "ann") as ann, talker(mesh, "bob") as bob:
        await ann.dm(bob.name, "private")
        async with watch(mesh.login(mesh.mint(mesh.unique("eye"), "--profile", "observer"))) as watcher:
            controller = Controller(watcher)
            assert (await controller.conversation(f"{ann.id} {bob.id}")).posts == []
            assert controller.model.team.get(ann.id).transcript is None
            for refused in (
                controller.send(ann.name, "hi"),
                controller.wake(ann.id),
                controller.conversation(f"#tr-{ann.name}"),
            ):
                with pytest.raises(CotalError):
                    await refused
    assert "--profile observer" in mesh.refused("console", "--creds", mesh.mint(mesh.unique("bot")))


async def test_stuck_mail_is_listed_until_it_is_read(mesh, controller):
    async with talker(mesh, "ann") as ann, talker(mesh, "bob") as bob:
        sent = await ann.dm(bob.name, "are you there?")
        assert (
            f"1 message from {ann.name}" in (await eventually(lambda: need(controller.model, "stuck", bob.name))).what
        )
        await bob.receive()
        bob.finish()
        await eventually(lambda: not need(controller.model, "stuck", bob.name))
        await eventually(lambda: controller.model.deliveries.get(sent.id).receipt.state == "shown")


async def test_mail_for_the_operator_leaves_its_mailbox_only_when_answered_or_marked(mesh, controller):
    channel = mesh.unique("room")
    mesh.cotal("inbox")  # what earlier tests have left
    async with talker(mesh, "ann") as ann, talker(mesh, "bob", channel) as bob, talker(mesh, "eve") as eve:
        asked = await ann.dm("operator", "Which port?")
        await bob.send("have a look", channel, mentions=["operator"])
        await eve.dm("operator", "still unread")
        await eventually(lambda: all(need(controller.model, "mail", agent.name) for agent in (ann, bob, eve)))
        await controller.reply(ann.name, "8080", need(controller.model, "mail", ann.name).mail)
        assert (await ann.receive()).reply_to == asked.id
        await controller.mark_read(need(controller.model, "mail", bob.name).mail)
        await eventually(
            lambda: not (need(controller.model, "mail", ann.name) or need(controller.model, "mail", bob.name))
        )
        assert [mail["text"] for mail in mesh.json("inbox")] == ["still unread"]
        thread = await controller.conversation(f"{ann.id} local.operator")
        assert [post.text for post in thread.posts] == ["Which port?", "8080"]


async def test_a_text_answer_stays_text_where_the_checkpoint_asks_for_one(mesh, controller):
    run = await start_gate(mesh, "Which version?", '"string"')
    asked = await eventually(lambda: next((need for need in controller.model.needs if need.run == run), None))
    await controller.answer(run, asked.question.step, ("2.10",))
    assert await answer_given(mesh, run) == '"2.10"'
    await eventually(
        lambda: controller.model.runs.get(run).run.state == "completed" and not controller.model.needs.get(asked.key)
    )


async def test_a_peer_that_falls_silent_goes_offline_with_no_event(mesh, monkeypatch):
    async with talker(mesh, "ann") as ann:
        await ann.status("waiting", "a dialog")
        monkeypatch.setattr("cotal.views.watcher.GONE_SECONDS", 1)
        async with watch(mesh.login()) as watcher:
            assert need(watcher.model, "blocked", ann.name)
            monkeypatch.setattr("cotal.mesh.directory.now_ms", lambda: now_ms() + 2000 * presence.GONE_SECONDS)
            await eventually(lambda: watcher.model.team.get(ann.id).status == "offline")
            assert not need(watcher.model, "blocked", ann.name)


async def test_a_manager_that_did_not_answer_at_first_is_asked_again(mesh, monkeypatch):
    mesh.cotal("start", name := mesh.persona("early"))
    listings, misses = Managers.listings, [{}, {}]

    async def late(managers):
        return misses.pop() if misses else await listings(managers)

    monkeypatch.setattr(Managers, "listings", late)
    async with watch(mesh.login()) as watcher:
        await eventually(lambda: any((who.name, who.process) == (name, "running") for who in watcher.model.team))
    mesh.cotal("stop", name)


async def test_a_held_loop_and_a_failed_turn_need_the_operator(mesh, controller):
    async with talker(mesh, "ann") as ann, puppet(mesh, "bob") as bob:
        ann.peer.state.turn_failed("rate limited")
        await ann.dm(bob.name, "Thanks again", hops=Policy().loop_limit)
        assert "rate limited" in (await eventually(lambda: need(controller.model, "failed", ann.name))).what
        held = await eventually(lambda: need(controller.model, "held", bob.name))
        assert "Released" in await controller.wake(held.agent)
    await eventually(lambda: not need(controller.model, "failed", ann.name))
