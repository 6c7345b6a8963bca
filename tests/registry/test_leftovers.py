"""What stays and what goes when an agent leaves, history rolls or a run ends."""

import asyncio

import pytest

import cotal
from cotal.daemon.keys import signing_keys_of
from cotal.mesh.client import connect
from cotal.mesh.streams import pages
from cotal.registry.service import run_registry
from cotal.wire import limits, registry
from cotal.wire.errors import CotalError
from cotal.wire.registry import Applicant
from cotal.wire.rights import Rights
from cotal.wire.subjects import Stream
from cotal.workspace.meshes import find_mesh
from tests.rig.space import eventually


async def test_what_was_removed_stays_gone_when_the_broker_is_killed(own_space):
    space = own_space
    async with connect(space.login()) as client:
        applicant = Applicant(name="w_2", role="builder", hold=True, lasting=False, rights=Rights(read=("ops",)))
        _, login = await client.enrol(applicant)
    async with connect(login) as client:
        await client.call(registry.JOIN, registry.Channel(channel="ops"))  # so that its entry has an earlier version
    for description in ("First", "Second"):
        space.cotal("channels", "set", "ops", "--desc", description)
    space.cotal("down")
    space.up()
    async with connect(space.login()) as client:
        await client.release(login)
    space.cotal("channels", "remove", "ops")
    space.kill("broker")
    space.up()

    assert "No peer is named" in space.refused("send", "dm", "w_2", "Are you there?")
    await eventually(lambda: "Nobody has that role" in space.cotal("send", "ask", "builder", "Anyone?"), 10)
    async with connect(space.login()) as client:
        assert "w_2" not in [entry.name for entry in await client.directory.entries()]
        assert await client.directory.cards() == {} and await client.directory.card("ops") is None


async def test_a_sender_that_wrote_while_an_agent_left_reaches_the_next_holder_of_its_name(space):
    name = space.unique("w")

    async def keep_writing():
        while True:
            try:
                await sender.dm(name, "Still there?")
            except CotalError as error:
                assert error.code == "not-found"

    async with cotal.join(space.unique("sender")) as sender, connect(space.login()) as operator:
        for _ in range(12):
            entry, login = await operator.enrol(Applicant(name=name, lasting=False, exact_name=True))
            sent = await sender.dm(name, "Hello")
            assert [mail.message.to for mail in await history(operator) if mail.message.id == sent.id] == [entry.id]
            writing = asyncio.create_task(keep_writing())
            await operator.release(login)
            writing.cancel()
            with pytest.raises(asyncio.CancelledError):
                await writing


async def history(operator):
    return (await operator.call(registry.HISTORY, registry.HistoryQuery(dms=True))).posts


async def test_one_id_reaches_each_reader_once(space):
    async with cotal.join(space.unique("a")) as ann, cotal.join(space.unique("b")) as bob:
        for sender, reader in ((ann, bob), (bob, ann), (ann, ann)):
            assert "duplicate" not in (await sender.dm(reader.name, "Hello", id="x")).line
            assert (await reader.receive()).sender.name == sender.name
        assert "duplicate" in (await ann.dm(bob.name, "Hello", id="x")).line


async def test_mail_that_outlasts_history_keeps_its_receipt_unless_its_reader_has_left(own_space, monkeypatch):
    space = own_space
    absent = space.mint("absent", "--subscribe", "ops")
    async with connect(space.login()) as client:
        _, login = await client.enrol(Applicant(name="passing", lasting=False))
        for name in ("absent", "passing"):
            space.cotal("send", "dm", name, f"For {name}")
        await client.release(login)
    space.cotal("send", "msg", "ops", "Mentioned", "--mention", "absent")
    space.cotal("send", "ask", "nobody", "Requested")

    def receipts():
        return {row["gist"]: row["state"] for row in space.json("receipts")}

    unread = dict.fromkeys(["For absent", "Mentioned", "Requested"], "stored")
    assert receipts() == unread | {"For passing": "undeliverable"}

    space.kill("daemon")
    mesh = find_mesh(space.name)
    async with run_registry(mesh, signing_keys_of(mesh)) as service:
        with monkeypatch.context() as patch:
            patch.setattr(limits, "HISTORY_DAYS", -2)  # so all of it is old
            await service.retention.roll()
        assert (await service.admin.state(Stream.CHAT)).messages == 0
        queued = [record.data async for page in pages(service.client.link, Stream.DM) for record in page]
    assert b"For absent" in b"".join(queued) and b"For passing" not in b"".join(queued)
    space.up()
    assert receipts() == unread

    space.kill("daemon")
    for file in mesh.store.glob("index.sqlite*"):
        file.unlink()
    space.up()
    await eventually(lambda: receipts() == unread, 10)
    assert "For absent" in space.cotal("inbox", "--creds", absent)
    assert receipts()["For absent"] == "shown"
    space.cotal("history", "clear", "--dms", "--force")
    assert receipts() == {"Requested": "stored"}


async def test_the_journals_of_ended_runs_can_be_deleted(own_space):
    space = own_space
    space.home.write("quick.js", "log(1)")
    space.home.write("slow.js", 'await sleep("1h", { name: "nap" })')
    first, _, slow = (space.cotal("run", "start", file).strip() for file in ("quick.js", "quick.js", "slow.js"))
    await eventually(lambda: [row["state"] for row in space.json("run", "ps")].count("completed") == 2)
    assert "cancel it first" in space.refused("run", "delete", slow)
    assert space.cotal("run", "delete", first[:12]) == "Deleted 1 run.\n"
    assert space.cotal("run", "delete", "ended") == "Deleted 1 run.\n"
    space.kill("broker")
    space.kill("daemon")
    space.up()
    assert [row["runId"] for row in space.json("run", "ps")] == [slow]
