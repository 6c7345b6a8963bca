"""Where the broker has a limit or an answer of its own that a mesh could run into."""

import asyncio
import contextlib
import json

import psutil
import pytest
from msgspec.structs import replace

from cotal.broker.binary import find_broker
from cotal.mesh import streams
from cotal.mesh.admin import Streams
from cotal.mesh.link import Link
from cotal.mesh.queues import SECOND
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.subjects import JS, Queue, Stream
from tests.rig.home import Home
from tests.rig.puppet import puppet
from tests.rig.space import Space


async def test_a_stream_takes_more_than_a_thousand_queues(space):
    fleeting = {"mem_storage": True, "ack_policy": "none", "inactive_threshold": 10 * SECOND}  # durable ones are slow
    create = json.dumps({"stream_name": "RUN", "config": fleeting}).encode()
    async with space.trusted_link() as link:
        made = await asyncio.gather(
            *(link.request(f"{JS}.CONSUMER.CREATE.RUN", create, None, 60) for _ in range(1_001))
        )
    assert [reply.data for reply in made if "error" in json.loads(reply.data)] == []


async def test_more_than_512_holders_can_wait_for_a_role(space):
    role = space.unique("crowded")
    async with space.trusted_link() as link:
        await Streams(link).make_queue(Queue(Stream.ROLE, role), [link.subjects.role(role, "*.*")])
        with link.replies(lambda _: None) as inbox:
            for _ in range(600):
                await link.publish(f"{JS}.CONSUMER.MSG.NEXT.SVC.{role}", b'{"batch": 1}', inbox)
            async with asyncio.timeout(10):
                while json.loads((await link.request(f"{JS}.CONSUMER.INFO.SVC.{role}")).data)["num_waiting"] < 600:
                    pass


async def test_the_widest_rights_and_the_longest_names_fit_the_brokers_limits(space):
    channels = [f"{space.unique('c')}-".ljust(limits.CHANNEL_CHARS, "x") for _ in range(limits.CHANNEL_PATTERNS)]
    name, role = (space.unique(stem).ljust(limits.NAME_CHARS, "x") for stem in ("wide", "role"))
    keys = {
        "name": name,
        "role": role,
        "allowSubscribe": channels,
        "subscribe": channels[:1],
        "allowPublish": channels[:100],
    }
    space.home.write(f".cotal/agents/{name}.md", f"---\n{json.dumps(keys)}\n---\n")
    async with space.mcp(name) as agent:
        for channel in channels[:70]:
            await agent.call("cotal_channel_mode", channel=channel, mode="quiet")
        assert "Sent to" in await agent.call("cotal_send", channel=channels[0], text="far", mentions=[name])
        await agent.call("cotal_anycast", role=role, text="wide")
        assert "wide</channel>" in await agent.call("cotal_inbox")
        await agent.call("cotal_status", activity="still heard")
        assert "still heard" in space.cotal("roster")


@pytest.mark.parametrize("code", [10008, 10158, 10163, 10164, 10167])
async def test_a_write_that_a_cluster_has_yet_to_decide_is_asked_again(space, code):
    answers = iter([{"error": {"err_code": code, "description": "in process"}}, {"seq": 7, "duplicate": True}])
    async with Link(space.login()) as link:

        async def stream(request):
            await link.publish(request.reply, json.dumps(next(answers)).encode())

        async with link.listen("stream", stream):
            assert await streams.store(link, "stream", b"x") == streams.StoreAck(7, duplicate=True)


async def test_a_read_that_the_broker_refuses_is_not_taken_for_an_empty_stream(space):
    async with space.trusted_link() as link:
        with pytest.raises(CotalError, match="could not read"):
            await anext(streams.pages(link, Stream.CHAT, after=-2))
        assert [page async for page in streams.pages(link, Stream.CHAT, "cotal.nothing")] == []


async def test_a_handshake_that_was_too_slow_is_not_called_a_revoked_credential(space):
    async def broker(reader, writer):
        with contextlib.closing(writer):
            writer.write(b'INFO {"max_payload": 1000, "auth_required": true, "nonce": "n"}\r\n')
            await reader.readuntil(b"PING\r\n")
            writer.write(b"-ERR 'Authentication Timeout'\r\n")

    async with await asyncio.start_server(broker, "127.0.0.1") as server:
        login = replace(space.login(), servers=(f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}",))
        with pytest.raises(CotalError, match="in time") as refusal:
            await Link(login).__aenter__()
    assert refusal.value.code == "unavailable"


@pytest.mark.slow
async def test_the_oldest_broker_that_is_accepted_delivers():
    with Home("nats-oldest") as home, Space(home) as space:
        assert "nats-oldest" in psutil.Process(space.pids["broker"]).exe()
        async with puppet(space, "ann") as ann:
            await ann.call("cotal_dm", to=ann.name, text="it arrives")
            assert "it arrives" in await ann.turn()


def test_an_older_broker_is_passed_over_on_path_and_refused_by_name(tmp_path, monkeypatch):
    (old := tmp_path / "nats-server").write_text("#!/bin/sh\necho nats-server: v2.14.3\n")
    old.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("COTAL_NATS_SERVER", raising=False)
    assert find_broker() != str(old)
    monkeypatch.setenv("COTAL_NATS_SERVER", str(old))
    with pytest.raises(CotalError, match=r"2\.14\.6 or newer"):
        find_broker()
