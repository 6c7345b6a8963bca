"""A background task that dies ends its owner, so that nothing dead looks alive."""

import asyncio
import os

import pytest

import cotal
from cotal.mesh import streams
from cotal.mesh.nursery import Nursery
from tests.rig.space import TIMEOUT

pytestmark = pytest.mark.slow


async def fail():
    raise LookupError("broken")


async def test_a_failed_task_ends_every_block_up_to_its_owner_with_its_error():
    with pytest.raises(LookupError, match="broken"):
        async with asyncio.timeout(TIMEOUT), Nursery() as outer, Nursery() as inner:
            waiting = inner.start(asyncio.Event().wait())
            outer.start(fail())
            await asyncio.Future()
    assert waiting.cancelled()
    assert asyncio.current_task().cancelling() == 0


async def test_a_failed_task_does_not_swallow_a_cancellation_from_outside():
    async def owner():
        async with Nursery() as nursery:
            nursery.start(fail()).add_done_callback(lambda _: owning.cancel())
            await asyncio.Future()

    owning = asyncio.create_task(owner())
    await asyncio.wait([owning])
    assert owning.cancelled()


@pytest.mark.parametrize("waits_for_mail", [True, False])
async def test_a_program_whose_heartbeat_dies_is_told_and_leaves_the_roster(space, monkeypatch, waits_for_mail):
    name, store = space.unique("ann"), streams.store

    async def fail_once(*arguments):
        monkeypatch.setattr(streams, "store", store)
        await fail()

    with pytest.raises(cotal.CotalError, match=rf"{name} has left the mesh.*broken"):
        async with asyncio.timeout(TIMEOUT), cotal.join(name) as me:
            monkeypatch.setattr(streams, "store", fail_once)
            await (me.receive() if waits_for_mail else asyncio.Future())
    assert name not in space.cotal("roster").split()


async def test_a_file_name_that_is_not_utf8_can_be_a_status(space):
    async with cotal.join(space.unique("ann")) as me:
        await me.status("working", os.fsdecode(b"reading caf\xe9.txt"))
        assert "reading caf\ufffd.txt" in space.cotal("roster")


@pytest.mark.parametrize("home", ["/dev/null/cotal", "/proc/cotal"])
async def test_tools_answer_when_the_state_folder_cannot_be_made(space, home):
    invitation = space.cotal("invite", space.unique("laptop"), "--address", "127.0.0.1").split()[0]
    for link in ({}, {"COTAL_LINK": invitation}):
        async with space.mcp(space.unique("ann"), joined=False, COTAL_HOME=home, **link) as ann:
            refusal = await ann.refused("cotal_roster")
            assert "Cannot use" in refusal or "No mesh is running" in refusal


async def test_text_that_is_not_utf8_is_refused_by_name_in_every_call(space):
    bad = os.fsdecode(b"caf\xe9")
    async with cotal.join(space.unique("ann")) as me:
        calls = [
            lambda: me.invoke("registry", "tasks", start=bad),
            lambda: me.invoke(bad, "list"),
            lambda: me.invoke("registry", bad),
            lambda: me.tasks.add("Fix it", bad),
            lambda: me.tasks.show(bad),
            lambda: me.join(bad),
            lambda: me.dm(bad, "Hello"),
            lambda: me.ask("operator", bad),
            lambda: cotal.join(space.unique("bob"), description=bad).__aenter__(),
        ]
        for refused in calls:
            with pytest.raises(cotal.CotalError, match=r"caf|UTF-8"):
                await refused()
