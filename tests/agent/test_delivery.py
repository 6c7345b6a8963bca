"""The delivery guarantees, through real connectors on a real broker."""

import asyncio
import json
import re
import signal

import pytest

import cotal
from cotal.mesh.client import connect
from cotal.mesh.queues import WINDOW
from cotal.wire.subjects import JS, id_token
from tests.rig.puppet import puppet
from tests.rig.reading import drained, texts
from tests.rig.space import eventually


async def test_a_host_that_ignores_notifications_still_gets_the_mail(space):
    async with space.mcp(space.unique("deaf"), COTAL_CHANNEL="1") as reader:
        space.cotal("send", "dm", reader.name, "still here")
        wake = await reader.woken()
        assert wake["meta"]["from"] == "operator" and "still here" not in json.dumps(wake)
        assert texts(await reader.call("cotal_inbox", peek=True)) == ["still here"]
        assert await drained(reader) == ["still here"]


async def test_a_killed_agent_gets_its_mail_once_and_in_order_under_its_name(space):
    name = space.persona("phoenix")
    async with space.mcp(name) as first:
        space.cotal("send", "dm", name, "read before")
        assert await drained(first) == ["read before"]
        space.cotal("send", "dm", name, "held")
        await first.call("cotal_inbox", peek=True)
        await first.kill()
    await eventually(lambda: name not in [row["name"] for row in space.json("roster")])
    assert "(recipient was offline at send; delivery not confirmed)." in space.cotal("send", "dm", name, "while dead")
    async with space.mcp(name) as second:
        assert await drained(second) == ["held", "while dead"]
    async with space.mcp(name) as third:
        assert await drained(third) == []


async def test_a_numbered_agents_mail_never_goes_to_a_newcomer(space):
    name = space.persona("twin")
    async with space.mcp(name) as first:
        async with space.mcp(name) as second:
            assert f"You are {name}_2" in await second.call("cotal_orientation")
            for _ in range(3):  # enough for the sender to have stopped looking the name up
                await first.call("cotal_dm", to=f"{name}_2", text="for the second")
            await second.kill()
        async with space.mcp(name) as third:
            assert f"You are {name}_2" in await third.call("cotal_orientation")
            await first.call("cotal_dm", to=f"{name}_2", text="for the third")
            assert await drained(third) == ["for the third"]


async def test_a_name_one_letter_off_is_refused_and_nothing_is_stored(space):
    async with space.mcp(space.unique("margaret")) as reader, space.mcp(space.unique("sender")) as sender:
        typo = reader.name.replace("margaret", "margarit")
        assert f"Did you mean {reader.name}" in await sender.refused("cotal_dm", to=typo, text="misaddressed")
        assert typo in await sender.refused("cotal_send", channel="typos", text="misaddressed", mentions=[typo])
        assert "stored" in await sender.call("cotal_dm", to=reader.name.upper(), text="any case")
        assert await drained(reader) == ["any case"]
    assert "misaddressed" not in space.cotal("history", "--dms") + space.cotal("history")


async def test_a_name_that_copies_an_id_does_not_catch_its_mail(space):
    async with cotal.join(space.unique("victim")) as victim, cotal.join(victim.id) as copycat:
        assert copycat.name == victim.id
        assert f"for {victim.name} " in space.cotal("send", "dm", victim.id, "by id")


async def test_a_full_inbox_causes_no_redelivery_and_drops_nothing(space):
    sent = [f"m{number}" for number in range(3 * WINDOW)]
    async with space.mcp(space.unique("full")) as reader, cotal.join(space.unique("flood")) as flood:
        for text in sent:
            await flood.dm(reader.name, text)
        await reader.call("cotal_inbox", peek=True)
        assert json.loads(await reader.call("cotal_connection_status"))["bufferedCount"] == WINDOW
        assert f"Unread: {len(sent)}" in await reader.call("cotal_orientation")
        assert await drained(reader) == sent
        reader_id = re.search(r"Id: (\S+)\.", await reader.call("cotal_orientation"))[1]
    async with connect(space.login(space.mint(reader.name))) as client:
        state = json.loads((await client.link.request(f"{JS}.CONSUMER.INFO.INST.{id_token(reader_id)}")).data)
    assert state["delivered"]["consumer_seq"] == len(sent)
    assert state["config"]["ack_wait"] > 365 * 86_400 * 10**9


async def test_a_broker_restart_between_showing_and_acknowledging_shows_it_once(own_space):
    async with own_space.mcp("bob") as bob, own_space.mcp("ann") as ann:
        await ann.call("cotal_dm", to="bob", text="once")
        await bob.call("cotal_inbox", peek=True)
        own_space.kill("broker")
        await eventually(lambda: _state(bob, "degraded"))
        shown = await bob.call("cotal_inbox")
        assert texts(shown) == ["once"] and "More may be waiting" in shown
        sending = asyncio.create_task(ann.call("cotal_dm", to="bob", text="through the restart"))
        await asyncio.to_thread(own_space.up)
        assert "stored" in await sending
        await eventually(lambda: _state(bob, "ready"))
        assert await drained(bob) == ["through the restart"]
        assert {row["name"] for row in own_space.json("roster")} == {"ann", "bob"}
    async with own_space.mcp("bob") as bob:
        assert await drained(bob) == []


async def _state(connector, wanted):
    return json.loads(await connector.call("cotal_connection_status"))["state"] == wanted


async def test_mail_and_presence_flow_without_the_daemon(own_space):
    ann, bob = (own_space.persona(name, subscribe=["all"], allowSubscribe=[">"], allowPublish=["all"]) for name in "ab")
    async with own_space.mcp(ann) as sender, own_space.mcp(bob) as reader:
        own_space.kill("daemon")
        await sender.call("cotal_dm", to=bob, text="direct")
        await sender.call("cotal_send", text="public")
        assert await drained(reader) == ["direct", "public"]
        assert ann in await reader.call("cotal_roster")
        assert "daemon is not running" in await reader.refused("cotal_join", channel="other")
        own_space.up()
        assert "Joined" in await reader.call("cotal_join", channel="other")


async def test_a_successor_takes_over_an_identity_and_gets_what_was_held(space):
    name = space.unique("single")
    creds = str(space.mint(name))
    async with space.mcp(COTAL_CREDS=creds) as first:
        for text in ("one", "two"):
            space.cotal("send", "dm", name, text)
        await first.call("cotal_inbox", peek=True)
        async with space.mcp(COTAL_CREDS=creds) as second:
            space.cotal("send", "dm", name, "three")
            assert await drained(second) == ["one", "two", "three"]
            assert "taken over" in await first.refused("cotal_inbox")
            status = json.loads(await first.call("cotal_connection_status"))
            assert status["state"] == "stopped" and "taken over" in status["lastConnectionIssue"]
            assert "shutting down" in await first.call("cotal_reconnect")
            assert name in [row["name"] for row in space.json("roster")]


async def test_the_inbox_has_a_dm_as_soon_as_its_send_returns(space):
    async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
        for number in range(500):
            await ann.call("cotal_dm", to=bob.name, text=f"Number {number}.")
            assert f"Number {number}." in await bob.call("cotal_inbox")


@pytest.mark.parametrize("waiting", [0, 1, 2])
async def test_a_frozen_predecessor_swallows_no_mail(space, waiting):
    name, sent = space.unique("heir"), [f"before {number}" for number in range(waiting)]
    creds = str(space.mint(name))
    async with space.mcp(COTAL_CREDS=creds) as first, cotal.join(space.unique("ann")) as ann:
        await first.call("cotal_inbox")
        first.signal(signal.SIGSTOP)
        for text in sent:
            await ann.dm(name, text)
        async with space.mcp(COTAL_CREDS=creds, COTAL_CHANNEL="1") as second:
            if not waiting:
                await second.call("cotal_inbox")
                sent = ["after"]
                await ann.dm(name, "after")
            await second.woken()
            assert await drained(second) == sent


async def test_a_holder_that_was_cut_off_steps_aside_when_it_returns(own_space):
    creds = str(own_space.mint("single"))
    async with own_space.mcp(COTAL_CREDS=creds) as first:
        first.signal(signal.SIGSTOP)
        own_space.kill("broker")
        own_space.up()
        own_space.kill("daemon")
        async with own_space.mcp(COTAL_CREDS=creds) as second:
            first.signal(signal.SIGCONT)
            await eventually(lambda: _state(first, "stopped"))
            own_space.cotal("send", "dm", "single", "for the successor")
            assert await drained(second) == ["for the successor"]


async def test_chatter_delays_no_dm_and_hides_no_mention(space):
    room = space.unique("busy")
    async with (
        space.mcp(space.persona("swamped", subscribe=[room])) as reader,
        cotal.join(space.unique("loud")) as loud,
    ):
        for number in range(3 * WINDOW):
            await loud.send(f"chatter {number}", room)
        await loud.send("look at this", room, mentions=[reader.name])
        await loud.dm(reader.name, "and this")
        first_page = await reader.call("cotal_inbox")
        assert texts(first_page)[:3] == ["and this", "look at this", "chatter 0"]
        assert 'mentioned="true"' in first_page and "not yet fetched" in first_page
        assert texts(first_page)[2:] + await drained(reader) == [f"chatter {n}" for n in range(3 * WINDOW)]


async def test_status_changes_wake_nobody(space):
    async with space.mcp(space.unique("lead"), COTAL_CHANNEL="1") as lead:

        async def work():
            async with cotal.join(space.unique("worker")) as worker:
                for step in range(13):
                    await worker.status("working" if step % 2 else "idle", f"step {step}")

        await asyncio.gather(*(work() for _ in range(8)))
        space.cotal("send", "dm", lead.name, "the only wake")
        assert (await lead.woken())["content"].startswith("cotal: new mail (wake 1)")


async def test_a_role_request_waits_for_a_holder_and_passes_on_if_it_dies(space):
    role = space.unique("reviewer")
    receipt = space.cotal("send", "ask", role, "first")
    assert re.match(rf"Request stored as seq \d+ on the @{role} queue \(0 holders online at send; delivery", receipt)
    async with space.mcp(space.persona("doomed", role=role), COTAL_CHANNEL="1") as doomed:
        await doomed.woken()
        space.cotal("send", "ask", role, "second")
        assert texts(await doomed.call("cotal_inbox", peek=True)) == ["first"]
        async with cotal.join(space.unique("heir"), role=role) as heir:
            assert (await heir.receive()).text == "second"
            await doomed.kill()
            assert (await heir.receive()).text == "first"


async def test_a_busy_or_unwakeable_holder_leaves_requests_to_others(space):
    role = space.unique("fixer")
    async with (
        space.mcp(space.persona("busy", role=role), COTAL_CHANNEL="1") as busy,
        space.mcp(space.persona("asleep", role=role)) as asleep,
    ):
        await busy.call("cotal_status", status="working")
        assert "(2 holders online at send" in await asleep.call("cotal_anycast", role=role, text="job")
        async with cotal.join(space.unique("free"), role=role) as free:
            assert (await free.receive()).text == "job"
            space.cotal("send", "ask", role, "asked for")  # before `free` exits, which earns `asleep` a notice
            assert await eventually(lambda: drained(asleep)) == ["asked for"]
        assert "not a valid role" in await busy.refused("cotal_anycast", role="*", text="all")


async def test_replies_are_threaded(space):
    role = space.unique("oracle")
    async with space.mcp(space.persona("oracle", role=role)) as oracle, cotal.join(space.unique("asker")) as asker:
        first, second = [await asker.dm(oracle.name, text) for text in ("first?", "second?")]
        await drained(oracle)
        for text in ("one", "two", "unprompted"):
            await oracle.call("cotal_dm", to=asker.name, text=text)
        assert [(await asker.receive()).reply_to for _ in range(3)] == [first.id, second.id, None]

        first, second = [await asker.anycast(role, text) for text in ("third?", "fourth?")]
        await drained(oracle)
        refusal = await oracle.refused("cotal_dm", to=asker.name, text="which?")
        assert first.id in refusal and second.id in refusal
        assert asker.name in await oracle.refused("cotal_dm", to="operator", text="astray", replyTo=first.id)
        await oracle.call("cotal_dm", to=asker.name, text="four", replyTo=second.id)
        await oracle.call("cotal_dm", to=asker.name, text="three")
        assert [(await asker.receive()).reply_to for _ in range(2)] == [second.id, first.id]


async def test_a_repeated_send_is_stored_once(space):
    async with cotal.join(space.unique("echo")) as me:
        first, again = [await me.dm(me.name, "same", id=f"{me.name}-id") for _ in range(2)]
        assert again.seq == first.seq and again.line.splitlines()[0].endswith("not confirmed). duplicate publication.")


async def test_a_program_that_fails_gets_the_message_again(space):
    name = space.persona("crasher")
    with pytest.raises(ZeroDivisionError):
        async with cotal.join(name) as me:
            space.cotal("send", "dm", name, "fragile")
            await me.receive()
            raise ZeroDivisionError
    async with cotal.join(name) as me:
        async for message in me.messages():
            await message.reply(f"Looking at {message.text}")
            break
    assert "Looking at fragile" in [mail["text"] for mail in space.json("inbox")]
    async with space.mcp(name) as again:
        assert await drained(again) == []


async def test_a_suspended_connector_keeps_its_name_and_its_mail(space):
    name = space.persona("sleeper")
    async with space.mcp(name) as sleeper:
        sleeper.signal(signal.SIGSTOP)
        space.cotal("send", "dm", name, "while asleep")
        async with space.mcp(name) as other:
            assert f"You are {name}_2" in await other.call("cotal_orientation")
        sleeper.signal(signal.SIGCONT)
        assert await drained(sleeper) == ["while asleep"]
