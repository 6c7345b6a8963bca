import asyncio

import pytest

import cotal
from cotal.mesh.client import connect
from tests.rig.home import Home
from tests.rig.space import Space

pytestmark = pytest.mark.slow


async def test_traffic_and_commands_work_through_three_renewals_while_an_unused_credential_expires(monkeypatch):
    with Home() as home, Space(home, "--credential-life", "10s") as space:
        home.enter(monkeypatch)
        unused = space.mint("unused")
        space.cotal("roster", "--creds", unused)
        async with cotal.join("ann") as ann, cotal.join("bob") as bob, connect(space.login()) as operator:
            breaks, expiries = [], set()
            bob.peer.joined.client.link.on_change.append(lambda: breaks.append(1))
            async with asyncio.timeout(120):
                number = 0
                while (await operator.directory.by_name("unused")).key or len(expiries) < 4:
                    await ann.dm("bob", text := str(number := number + 1))
                    assert (await bob.receive()).text == text
                    if (expiry := (await operator.directory.by_id(bob.id)).expires_at) not in expiries:
                        expiries.add(expiry)
                        await asyncio.to_thread(space.cotal, "channels")
                    await asyncio.sleep(0.02)
            assert not breaks
        assert "has expired" in space.refused("roster", "--creds", unused)

        # The broker needs no daemon to enforce it.
        async with connect(space.login(space.mint("late"))) as late:
            space.kill("daemon")
            dropped = asyncio.Event()
            late.link.on_change.append(dropped.set)
            await asyncio.wait_for(dropped.wait(), 60)
        assert "has expired" in space.refused("roster", "--creds", space.state / "creds/late.creds")
