import asyncio
import re
from unittest.mock import AsyncMock, Mock

import pytest

import cotal
from cotal.agent import asking as asks
from cotal.mesh.client import connect
from cotal.wire import control
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft
from tests.rig.puppet import puppet
from tests.rig.space import COTAL, eventually


async def answer(worker, to, text):
    shown = await worker.turn()
    await worker.call("cotal_dm", to=to, text=text)
    worker.session.turn_ended()
    return shown


async def test_an_ask_returns_the_answer_once_and_other_mail_stays_unread(space):
    role = space.unique("role")
    async with puppet(space, "ann") as ann, puppet(space, "bob", role=role) as bob, puppet(space, "cy") as cy:
        for target in (bob.name, f"@{role}"):
            result, _ = await asyncio.gather(
                ann.call("cotal_ask", to=target, text="6 times 7?"), answer(bob, ann.name, "42")
            )
            assert re.fullmatch(f'<channel source="cotal" from="{bob.name}".*>42</channel>', result)
        assert ann.wakes.empty() and not ann.peer.inbox.unread

        asking = asyncio.create_task(ann.call("cotal_ask", to=bob.name, text="And now?"))
        question = re.search(r'id="(\w+)"', await bob.turn())[1]
        await cy.call("cotal_dm", to=ann.name, text="Not asked", replyTo=question)
        await bob.call("cotal_dm", to=ann.name, text="x" * 30_000)
        bob.session.turn_ended()
        result = await asking
        assert "of 30000 characters" in result and "Not asked" not in result
        assert "Not asked" in await ann.call("cotal_inbox")
        assert "-30000 of 30000 characters" in await ann.call("cotal_inbox")


async def test_past_its_deadline_an_ask_says_where_it_stands_and_the_answer_comes_as_mail(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        bob.session.blocked("Bash: rm -r build")
        await bob.peer.publish_presence()
        result = await ann.call("cotal_ask", to=bob.name, text="Ready?", timeout="50ms")
        assert re.search(r"stored, not shown for \w+ \(blocked on approval or input: Bash: rm -r build\)", result)
        bob.session.turn_ended()
        await answer(bob, ann.name, "Late")
        assert ">Late<" in await ann.turn()

        for arguments, words in [
            ({"to": ann.name}, "waiting for yourself"),
            ({"to": bob.name + "x"}, "Did you mean"),
            ({"to": "@"}, "not a valid role"),
            ({"to": bob.name, "timeout": "5"}, "not a duration"),
            ({"to": bob.name, "timeout": "2d"}, "at most 1d"),
        ]:
            assert words in await ann.refused("cotal_ask", text="?", **arguments)


async def test_agents_that_ask_each_other_do_not_deadlock(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob, puppet(space, "cy") as cy:
        for ring in ([ann, bob], [ann, bob, cy]):
            pairs = list(zip(ring, ring[1:] + ring[:1], strict=True))
            results = await asyncio.gather(
                *(a.call("cotal_ask", to=b.name, text="You?", timeout="1h") for a, b in pairs)
            )
            assert all("is waiting for an answer from you" in result for result in results)
            for _, asked in pairs:
                assert "You?" in await asked.call("cotal_inbox")
            for asker, asked in pairs:
                await asked.call("cotal_dm", to=asker.name, text="Me.")
                assert "Me." in await asker.call("cotal_inbox")


async def test_agents_that_ask_each_others_role_do_not_deadlock(space):
    one, other = space.unique("role"), space.unique("role")
    for mine, theirs in ((one, other), (one + "s", one + "s")):
        async with puppet(space, "ann", role=mine) as ann, puppet(space, "bob", role=theirs) as bob:
            for agent in (ann, bob):
                agent.session.turn_started()
            asks = {
                asyncio.create_task(agent.call("cotal_ask", to=f"@{role}", text=f"{agent.name}?", timeout="1h")): pair
                for agent, role, pair in ((ann, theirs, (ann, bob)), (bob, mine, (bob, ann)))
            }
            done, _ = await asyncio.wait(asks, timeout=30, return_when=asyncio.FIRST_COMPLETED)
            ask = done.pop()
            first, second = asks[ask]
            assert f"{second.name} is waiting for an answer from you" in ask.result()
            assert f"{second.name}?" in await first.call("cotal_inbox")
            await first.call("cotal_dm", to=second.name, text="Me.")
            await asyncio.gather(*asks)


async def test_a_one_shot_command_gets_its_answer_printed_or_kept_in_the_operators_mailbox(space):
    role = space.unique("role")
    async with puppet(space, "bob", role=role) as bob, puppet(space, "cy") as cy:
        printed = await asyncio.gather(
            asyncio.to_thread(space.cotal, "ask", f"@{role}", "-", stdin="Port?"),
            asyncio.to_thread(space.cotal, "ask", cy.name, "Host?"),
            answer(bob, "operator", "8080 for once"),
            answer(cy, "operator", "localhost"),
        )
        assert printed[:2] == ["8080 for once\n", "localhost\n"]
        assert [row["state"] for row in space.json("receipts", "--from", bob.name)] == ["shown"]

        space.cotal("send", "ask", role, "Not waiting")
        await answer(bob, "operator", "Kept for you")
        assert "stored, not shown" in space.refused("ask", bob.name, "Too quick", "--timeout", "0s")
        await answer(bob, "operator", "Late for you")
        assert [m["text"] for m in space.json("inbox") if m["from"]["id"] == bob.id] == ["Kept for you", "Late for you"]

        waiting = asyncio.create_task(asyncio.to_thread(space.run, "ask", bob.name, "Well?"))
        await bob.turn()
        bob.session.turn_ended("I said it here instead.")
        done = await waiting
        assert (done.returncode, done.stdout) == (0, "I said it here instead.\n")


async def test_commands_in_an_agents_shell_answer_and_ask_as_its_tools_do(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        asking = asyncio.create_task(ann.shell("ask", bob.name, "6 times 7?"))
        await bob.turn()
        await bob.shell("send", "dm", ann.name, "42")
        bob.session.turn_ended()
        assert (await asking).stdout == "42\n"
        assert ann.wakes.empty() and not ann.peer.inbox.unread

        for task in ("One", "Two"):
            await ann.call("cotal_dm", to=bob.name, text=task, mode="task")
        await eventually(lambda: len(bob.peer.inbox.unread) == 2)
        assert "2 unread messages" in (await bob.shell("send", "dm", ann.name, "Unrelated")).stdout
        assert [row.state for row in await ann.receipts()] == ["answered", "stored", "stored"]
        await bob.turn()
        assert "pass --reply-to with one of" in (await bob.shell("send", "dm", ann.name, "Done")).stderr
        late = await bob.shell("ask", ann.name, "Well?", "--timeout", "0s")
        assert late.returncode == 1 and "No answer yet" in late.stderr


async def test_the_answer_to_a_command_that_was_killed_reaches_the_model(space, monkeypatch):
    monkeypatch.setattr("cotal.agent.asking._COLLECT_SECONDS", 0.05)
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        command = await asyncio.create_subprocess_exec(COTAL, "ask", bob.name, "Port?", env=space.home.env | ann.env)
        await bob.turn()
        command.kill()
        await command.wait()
        await bob.call("cotal_dm", to=ann.name, text="8080")
        bob.session.turn_ended()
        assert ">8080<" in await ann.turn()


async def test_nobody_else_can_send_through_an_agents_connector(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob, connect(space.login()) as operator:
        for client in (operator, bob.peer.joined.client):
            with pytest.raises(cotal.CotalError, match="may not call send"):
                await client.call(control.SEND, Draft("dm", bob.name, "As ann"), instance=ann.id)


async def test_a_programs_plain_dm_answers_only_the_one_request_that_it_has_received(space):
    async with cotal.join(space.unique("ann")) as ann, cotal.join(space.unique("bob")) as bob:
        first = await ann.dm(bob.name, "One", wants_reply=True)
        await eventually(lambda: bob.peer.inbox.unread)
        assert (await bob.dm(ann.name, "Unseen")).reply_to is None
        await bob.receive()
        assert (await bob.dm(ann.name, "Seen")).reply_to == first.id
        bob.finish()
        assert (await bob.dm(ann.name, "Afterwards")).reply_to is None
        for text in ("Two", "Three"):
            await ann.dm(bob.name, text, wants_reply=True)
            await bob.receive()
        assert (await bob.dm(ann.name, "Either")).reply_to is None


async def test_a_program_asks_and_is_told_when_there_is_no_answer(space):
    async with cotal.join(space.unique("ann")) as ann, cotal.join(space.unique("bob")) as bob:
        asking = asyncio.create_task(ann.ask(bob.name, "Ping"))
        await (await bob.receive()).reply("Pong")
        assert (await asking).text == "Pong"
        with pytest.raises(cotal.CotalError, match="stored, not shown"):
            await ann.ask(bob.name, "Again", timeout=0.01)


async def test_a_wait_at_a_board_that_is_in_doubt_pauses_between_tries(monkeypatch):
    client = Mock(call=AsyncMock(side_effect=[CotalError("Lost.", "unavailable", "unknown"), Mock(message="42")]))
    monkeypatch.setattr(asks, "asyncio", Mock(sleep=(pause := AsyncMock())))
    assert await asks._await_board(client, Draft("dm", "bob", "Well?"), 600) == "42"
    assert pause.await_args.args[0] > 0


async def test_a_question_that_was_sent_is_not_said_to_be_safe_to_repeat(space, monkeypatch):
    monkeypatch.setattr(asks, "_await_board", AsyncMock(side_effect=CotalError("No daemon.", "unavailable")))
    async with cotal.join(space.unique("bob")) as bob, connect(space.login()) as client:
        question = control.Question(id=space.unique("question"), to=bob.name, text="Well?", seconds=60)
        with pytest.raises(CotalError, match="was sent") as failure:
            await asks._ask_without_inbox(client, question, print)
    assert failure.value.outcome == "executed"
