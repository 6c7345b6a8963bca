"""What a sender can learn about its mail, and what it is told unasked."""

import asyncio
import json
import re
import signal

from cotal.mesh import streams
from cotal.mesh.client import connect
from cotal.wire.messages import Draft
from cotal.wire.registry import RELEASE, Release
from tests.rig.puppet import impatient_space, puppet
from tests.rig.space import eventually


def id_of(result):
    return re.search(r"^Id: (\w+)$", result, re.MULTILINE)[1]


async def test_mail_to_a_suspended_reader_is_stored_not_shown_until_it_resumes(impatient):
    async with puppet(impatient, "ann") as ann, impatient.mcp(impatient.unique("bob")) as bob:
        bob.signal(signal.SIGSTOP)
        ids = [id_of(await ann.call("cotal_dm", to=bob.name, text=f"note {n}")) for n in range(6)]
        assert (await ann.call("cotal_receipts")).count('": stored, not shown') == 6
        assert f" to {bob.name}: stored, not shown for" in await ann.hears("Your mail")
        rows = impatient.json("receipts", "--to", bob.name)
        assert [(row["id"], row["to"], row["state"]) for row in rows] == [(id, bob.name, "stored") for id in ids]
        assert [row["count"] for row in impatient.json("receipts", "--stuck", "--to", bob.name)] == [6]
        assert "Your mail" not in await ann.call("cotal_status")

        bob.signal(signal.SIGCONT)
        assert re.findall(r"note (\d)", await bob.call("cotal_inbox")) == list("012345")
        assert await bob.call("cotal_inbox") == "No new messages."
        await ann.receipts_reach(*["shown"] * 6)
        await bob.call("cotal_dm", to=ann.name, text="Got it", replyTo=ids[2])
        await ann.receipts_reach("shown", "shown", "answered", "shown", "shown", "shown")
        assert re.findall(r">(.*)</channel>", await ann.turn()) == ["Got it"]  # no receipt came as mail


async def test_answers_in_reverse_name_their_requests_and_unread_mail_is_pointed_out(impatient):
    async with puppet(impatient, "ann") as ann, puppet(impatient, "bob") as bob:
        first, second = [id_of(await ann.call("cotal_dm", to=bob.name, text=t, mode="task")) for t in ("one", "two")]
        await eventually(lambda: len(bob.peer.inbox.unread) == 2)
        assert (await bob.turn()).count('wantsReply="true"') == 2
        assert first in await bob.refused("cotal_dm", to=ann.name, text="Which?")
        await bob.call("cotal_dm", to=ann.name, text="for two", replyTo=second)
        await bob.call("cotal_dm", to=ann.name, text="for one")
        await eventually(lambda: len(ann.peer.inbox.unread) == 2)
        assert f"You have 2 unread messages from {bob.name}." in await ann.call("cotal_dm", to=bob.name, text="Well?")
        assert re.findall(r'replyTo="(\w+)">for (\w+)', await ann.turn()) == [(second, "two"), (first, "one")]


async def test_mail_that_expires_is_never_shown_and_its_sender_learns_of_it(impatient):
    async with puppet(impatient, "ann") as ann:
        async with puppet(impatient, "bob") as bob:
            bob.session.turn_started()
            await ann.call("cotal_dm", to=bob.name, text="expires in the inbox", expires="300ms")
            await ann.receipts_reach("expired")
            await eventually(lambda: not bob.peer.inbox.unread)
        await ann.call("cotal_dm", to=bob.name, text="expires in the queue", expires="300ms")
        await ann.call("cotal_dm", to=bob.name, text="keeps", mode="fyi")
        await ann.hears(f"2 messages to {bob.name}: expired")
        assert {row["name"]: row["status"] for row in impatient.json("roster", "--all")}[bob.name] == "offline"
        async with puppet(impatient, "bob", name=bob.name) as bob:
            shown = await bob.call("cotal_inbox")
            assert "keeps" in shown and "expires" not in shown
            assert bob.wakes.empty()
        await ann.receipts_reach("expired", "expired", "shown")


async def test_mentions_and_role_requests_have_receipts_and_the_undeliverable_say_why(impatient):
    room, role = impatient.unique("room"), impatient.unique("role")
    async with (
        puppet(impatient, "ann", channels=[room]) as ann,
        puppet(impatient, "bob", channels=[room], role=role) as bob,
        puppet(impatient, "muted", channels=[room]) as muted,
    ):
        await muted.call("cotal_channel_mode", channel=room, mode="muted")
        async with puppet(impatient, "outsider", lasting=False) as outsider:
            await ann.call("cotal_send", text="Look", mentions=[bob.name, muted.name, outsider.name])
        await bob.turn()
        await bob.call("cotal_send", text="Looked")
        bob.session.turn_ended()
        await ann.call("cotal_dm", to=outsider.name, text="Too late")
        async with connect(impatient.login()) as operator:
            await operator.call(RELEASE, Release(id=outsider.id))
        await ann.call("cotal_anycast", role=role, text="Anyone?")
        await bob.turn()

        async def fates():
            found = {(row.kind, row.to): (row.state, row.cause or row.reader) for row in await ann.receipts()}
            return all(state != "stored" for state, _ in found.values()) and found

        assert await eventually(fates) == {
            ("mention", bob.name): ("answered", None),
            ("mention", muted.name): ("undeliverable", f"has muted #{room}"),
            ("mention", outsider.name): ("undeliverable", f"does not read #{room}"),
            ("dm", outsider.name): ("undeliverable", "its reader has left the mesh for good"),
            ("anycast", f"@{role}"): ("shown", bob.name),
        }


async def test_an_agent_can_neither_see_nor_mark_mail_that_is_not_its_own(impatient):
    async with puppet(impatient, "ann") as ann, puppet(impatient, "bob") as bob, puppet(impatient, "eve") as eve:
        secret = id_of(await ann.call("cotal_dm", to=bob.name, text="private", mode="fyi"))
        refusal = await eve.refused("cotal_receipts", id=secret)
        assert refusal.replace(secret, "0" * 16) == await eve.refused("cotal_receipts", id="0" * 16)
        assert await eve.call("cotal_receipts", to=bob.name) == "You have sent no such mail."
        assert await eve.receipts(sender=ann.name) == ()
        link = eve.peer.joined.client.link
        for record in ("not JSON", json.dumps({"marks": [{"id": secret, "sender": ann.id, "state": "shown"}]})):
            await streams.store(link, link.subjects.receipt(eve.id), record.encode())
        await eve.call("cotal_dm", to=ann.name, text="I answer for bob", replyTo=secret)
        assert [row.state for row in await ann.receipts(id=secret)] == ["stored"]

        assert f"Did you mean {bob.name}" in await ann.refused("cotal_receipts", to=bob.name + "x")
        assert "not a duration" in await ann.refused("cotal_dm", to=bob.name, text="x", expires="soon")
        assert "no receipt for 'nope'" in impatient.refused("receipts", "nope")


async def test_addresses_unread_mail_and_receipts_survive_a_restart_of_everything():
    with impatient_space(stuckAfter="1h") as space:
        async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
            await ann.call("cotal_dm", to=bob.name, text="answered")
            await bob.turn()
            await bob.call("cotal_dm", to=ann.name, text="indeed", mode="fyi")
            bob.session.turn_ended()
            await ann.call("cotal_dm", to=bob.name, text="shown", mode="task")
            await bob.turn()
            bob.session.turn_ended()
            assert "No answer from" in await ann.turn()
            await ann.call("cotal_dm", to=bob.name, text="unread", mode="fyi")
        space.cotal("down")
        for file in space.state.glob("*store/index.sqlite*"):
            file.unlink()
        space.up()
        async with puppet(space, "ann", name=ann.name) as ann, puppet(space, "bob", name=bob.name) as bob:
            assert [row.state for row in await ann.receipts()] == ["answered", "shown", "stored"]
            assert re.findall(r">(\w+)</channel>", await bob.call("cotal_inbox")) == ["unread"]
            await ann.receipts_reach("answered", "shown", "shown")
            assert await ann.call("cotal_inbox") == "No new messages."  # the notice is not given again
            assert "indeed" in await ann.call("cotal_search", query="indeed")


async def test_odd_fields_in_a_message_do_not_stop_the_registry(impatient):
    room = impatient.unique("room")
    async with puppet(impatient, "ann", channels=[room]) as ann:
        link, odd = ann.peer.joined.client.link, 10**30
        await ann.call("cotal_leave", channel=room)
        fields = {"from": {"id": ann.id}, "mentions": ["x"], "mentionIds": ["not an id", "@"], "expiresAt": odd}
        for depth in range(940, 1000):
            parts = f'[{{"kind": "data", "data": {"[" * depth}{"]" * depth}}}]'
            data = json.dumps(fields | {"id": f"deep{depth}", "hops": odd})[:-1] + f', "parts": {parts}}}'
            await streams.store(link, link.subjects.chat(ann.id, room), data.encode())
        await ann.call("cotal_send", channel=room, text="Still indexed")
        assert "Still indexed" in await ann.call("cotal_search", query="indexed")
        assert await ann.receipts() == ()


async def test_a_receipt_is_there_as_soon_as_the_send_has_returned(impatient):
    async with puppet(impatient, "ann") as ann, puppet(impatient, "bob") as bob:
        for _ in range(5):
            sent = await asyncio.gather(
                *(ann.peer.send(Draft("dm", bob.name, "x" * 20_000, wake=False)) for _ in range(20))
            )
            assert {row.id for row in await ann.receipts(limit=20)} == {one.id for one in sent}
