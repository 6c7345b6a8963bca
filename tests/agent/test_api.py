"""The Python API as a program meets it, beside agents that have a model."""

import asyncio
import socket
import sys

import pytest
from msgspec.structs import replace

import cotal
from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.mesh.queues import WINDOW
from tests.rig.puppet import LOOP_LIMIT, puppet
from tests.rig.space import TIMEOUT, eventually


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"subscribe": "general"}, "subscribe"), ({"roll": "judge"}, "roll"), ({"attention": "busy"}, "attention")],
)
async def test_a_bad_override_is_refused_by_name(space, overrides, cause):
    with pytest.raises(cotal.CotalError, match=cause):
        async with cotal.join(space.unique("typo"), **overrides):
            pass


async def test_a_bad_status_is_refused_and_the_agent_stays_on_the_roster(space):
    async with cotal.join(space.unique("ann")) as me:
        with pytest.raises(cotal.CotalError, match="idle, working or waiting"):
            await me.status("busy")
        assert me.name in [row.entry.name for row in await me.roster()]


async def test_a_program_may_ask_an_agent_any_number_of_questions(impatient):
    async with puppet(impatient, "oracle") as oracle, cotal.join(impatient.unique("quiz")) as quiz:
        for number in range(LOOP_LIMIT):
            asking = asyncio.create_task(quiz.ask(oracle.name, f"question {number}", timeout=TIMEOUT))
            await oracle.turn()
            await oracle.call("cotal_dm", to=quiz.name, text="answer")
            oracle.session.turn_ended()
            assert (await asking).message.hops <= 1  # the count never builds up


async def test_a_programs_reply_carries_a_loop_on_and_its_other_mail_does_not(space):
    async with cotal.join(space.unique("ann")) as ann, cotal.join(space.unique("bot")) as bot:
        await ann.dm(bot.name, "again", hops=7)
        await (await bot.receive()).reply("and again")
        await bot.dm(ann.name, "news")
        assert [(await ann.receive()).message.hops for _ in range(2)] == [8, 0]


async def test_a_host_that_reports_no_turns_leaves_a_loop_behind_at_its_next_read(space):
    async with cotal.join(space.unique("ann")) as ann, space.mcp(space.unique("plain")) as plain:
        for hops in (30, 0):
            await ann.dm(plain.name, "ping", hops=hops)
            await plain.call("cotal_inbox")
            await plain.call("cotal_dm", to=ann.name, text="pong")
            assert (await ann.receive()).message.hops == hops + 1


async def test_answering_a_notice_or_a_sender_who_has_gone_does_not_end_a_program(own_space):
    async with cotal.join("bot", subscribe=["room"]):
        pass
    own_space.cotal("send", "msg", "room", "missed")
    own_space.cotal("history", "clear", "--force")
    async with cotal.join("ann"), cotal.join("ann") as passing:
        await passing.dm("bot", "hello")
    async with cotal.join("bot") as bot:
        assert "takes no reply" in (await (await bot.receive()).reply("Noted")).line
        assert "for ann_2 (recipient had no roster row" in (await (await bot.receive()).reply("Hello")).line


async def test_a_dm_reaches_the_history_of_a_sender_who_has_gone_unless_two_had_that_name(space):
    name, ids = space.unique("ann"), []
    async with space.mcp(space.unique("bob")) as bob, cotal.join(name):

        async def passer_by_writes():
            async with cotal.join(name) as passing:
                await passing.dm(bob.name, "hello")
                ids.append(passing.id)
            await bob.call("cotal_inbox")

        await passer_by_writes()
        assert "had no roster row" in await bob.call("cotal_dm", to=f"{name}_2", text="too late")
        assert "too late" in space.cotal("history", "--dms", "--from", bob.name)
        await passer_by_writes()
        refusal = await bob.refused("cotal_dm", to=f"{name}_2", text="which of you?")
        assert all(id in refusal for id in ids)


async def test_no_amount_of_mail_that_wakes_nobody_hides_a_dm_that_does(space):
    async with puppet(space, "idle") as idle, cotal.join(space.unique("ticker")) as ticker:
        await asyncio.gather(*(ticker.dm(idle.name, f"tick {number}", wake=False) for number in range(WINDOW + 5)))
        await ticker.dm(idle.name, "Wake up")
        while "Wake up" not in await idle.turn():
            idle.session.turn_ended()
            await eventually(lambda: idle.peer.inbox.waking(busy=False), 10)


async def test_what_a_reader_would_discard_is_refused_and_never_called_stored(space):
    async with space.mcp(space.unique("ann")) as ann, cotal.join(space.unique("bob")) as bob:
        assert "128 characters" in await ann.refused("cotal_dm", to=bob.name, text="Yes", replyTo="pasted text " * 20)
        with pytest.raises(cotal.CotalError, match="Nothing was sent"):
            await bob.dm(ann.name, "Hello", wake="no")


async def test_data_nested_near_the_interpreters_limit_jams_no_inbox(space):
    async with space.mcp(space.unique("ann")) as ann, cotal.join(space.unique("bob")) as bob:
        client = (await bob.peer.ready()).client
        subject = client.link.subjects.dm((await client.directory.addressee(ann.name)).id, bob.id)
        for depth in (3, *range(940, 1000)):
            part = f'{{"kind": "data", "data": {"[" * depth}{"]" * depth}}}'
            await streams.store(client.link, subject, f'{{"from": {{"id": "{bob.id}"}}, "parts": [{part}]}}'.encode())
        await bob.dm(ann.name, "after")
        read = ""
        while "after" not in read:
            read += await ann.call("cotal_inbox")
        assert ">[[[]]]<" in read and "[[[[" not in read


async def test_long_notes_in_an_agent_file_do_not_keep_it_from_joining(space):
    notes = {f"note{number}": "é" * 1000 for number in range(12)}
    async with cotal.join(space.persona("wordy", about="x" * 20_000, tags=["t" * 5_000], **notes)) as me:
        row = next(row for row in await me.roster() if row.entry.name == me.name)
        assert row.presence.card.meta["about"].startswith("xxx")


async def test_a_program_may_write_channels_roles_and_mentions_as_people_do(space):
    room, role = space.unique("room"), space.unique("role")
    async with cotal.join(space.unique("ann")) as ann, cotal.join(space.unique("bob"), role=role) as bob:
        await bob.join(f"#{room}")
        await ann.send("Look", f"#{room}", mentions=bob.name)
        assert (await bob.receive()).mentioned
        await ann.anycast(f"@{role}", "Anyone?")
        assert (await bob.receive()).text == "Anyone?"


async def test_a_broker_that_is_not_there_is_named_or_passed_over(space):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # and never listens
        dead = f"nats://127.0.0.1:{reserved.getsockname()[1]}"
        async with asyncio.timeout(TIMEOUT):
            with pytest.raises(cotal.CotalError, match=f"No broker answers at {dead}"):
                await Link(replace(space.login(), servers=(dead,))).__aenter__()
            async with Link(replace(space.login(), servers=(dead, space.url))) as link:
                await link.flush()


async def test_joining_puts_no_import_hook_into_the_program(space):
    program = f"""if True:
        import asyncio, sys, cotal
        async def main():
            async with cotal.join({space.unique("guest")!r}):
                assert sys.meta_path == before
        before = list(sys.meta_path)
        asyncio.run(main())"""
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", program)).wait() == 0


async def test_an_expiry_that_is_too_far_off_for_a_float_is_harmless(space):
    async with cotal.join(space.unique("ann")) as ann, cotal.join(space.unique("bob")) as bob:
        await ann.dm(bob.name, "long gone", expires_at=-(10**400))
        await ann.dm(bob.name, "for ever", expires_at=10**400)
        assert (await bob.receive()).text == "for ever"
