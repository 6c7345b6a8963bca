"""What a cluster answers while a write is on its way to the replicas."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from cotal.features.pause import contract as pause
from cotal.mesh.client import connect
from cotal.mesh.outbox import Outbox
from tests.rig.cluster import Cluster
from tests.rig.home import Home
from tests.rig.puppet import puppet
from tests.rig.space import Space


@pytest.mark.long
async def test_a_pause_and_mail_are_seen_at_once_and_a_repeated_send_is_stored_once():
    with contextlib.ExitStack() as stack:
        nodes = [Space(stack.enter_context(Home())) for _ in range(3)]
        for node in nodes:
            stack.callback(node.run, "down")
        cluster = Cluster(nodes, [f"127.0.0.1:{24401 + number}" for number in range(3)])
        for number in range(9):
            nodes[number % 3].cotal("send", "dm", "operator", str(number))
            assert [message["text"] for message in nodes[(number + 1) % 3].json("inbox")] == [str(number)]

        mesh = SimpleNamespace(login=lambda: cluster.operator, unique=str)
        async with connect(cluster.operator) as client, puppet(mesh, "ann") as ann:
            for command in (pause.PAUSE, pause.UNPAUSE) * 200:
                await client.call(command, pause.PauseRequest(names=(ann.name,)))
                assert ann.peer.state.paused is (command is pause.PAUSE)

            outbox = Outbox(client, me := await client.directory.me())
            sent = await asyncio.gather(*(outbox.dm(me, "once", id="same") for _ in range(5)))
            assert len({one.seq for one in sent}) == 1
