"""Rolling history deletes what is too old or too much, and nothing else. The registry runs in this process."""

import asyncio
import contextlib
from unittest.mock import AsyncMock, Mock

import cotal
from cotal.daemon.keys import signing_keys_of
from cotal.mesh import streams
from cotal.registry import retention
from cotal.registry.service import run_registry
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.subjects import Stream
from cotal.workspace.meshes import load_mesh

DAY_MS = 86_400_000


@contextlib.asynccontextmanager
async def registry_of(space):
    space.kill("daemon")
    mesh = load_mesh(space.name)
    async with run_registry(mesh, signing_keys_of(mesh)) as service:
        yield service


async def stored_posts(service):
    return [record async for page in streams.pages(service.client.link, Stream.CHAT) for record in page]


async def test_only_old_posts_roll_off_and_only_who_missed_them_is_told(own_space, monkeypatch):
    space = own_space
    absent, prompt = (space.mint(name, "--subscribe", "general") for name in ("absent", "prompt"))
    space.cotal("send", "dm", "absent", "an unread DM")
    for text in ("ancient one", "ancient two"):
        space.cotal("send", "msg", "general", text)
    space.cotal("inbox", "--creds", prompt)
    space.cotal("send", "msg", "general", "recent")
    async with registry_of(space) as service:
        first, _, recent = await stored_posts(service)
        month = limits.HISTORY_DAYS * DAY_MS
        monkeypatch.setattr(retention, "now_ms", lambda: first.ms + month + DAY_MS)
        await service.retention.roll()
        assert len(await stored_posts(service)) == 3  # it waits until it can cut a whole day

        monkeypatch.setattr(retention, "DAY_MS", 1)
        monkeypatch.setattr(retention, "now_ms", lambda: recent.ms + limits.HISTORY_DAYS)
        await service.retention.roll()
        assert [post.seq for post in await stored_posts(service)] == [recent.seq]
    space.up()
    assert "recent" in (history := space.cotal("history")) and "ancient" not in history
    assert "ancient" not in space.cotal("search", "ancient")
    mail = space.cotal("inbox", "--creds", absent)
    assert mail.count("rolled off before you read them: 2 posts in #general") == 1
    assert "an unread DM" in mail and "recent" in mail
    assert "rolled off" not in space.cotal("inbox", "--creds", prompt)


async def test_a_history_that_is_too_large_loses_its_oldest_posts_until_it_fits(own_space, monkeypatch):
    async with registry_of(own_space) as service:
        async with cotal.join("writer") as writer:
            for number in range(30):
                await writer.send(f"post {number:02}", "general")
        size = (await service.admin.state(Stream.CHAT)).bytes
        monkeypatch.setattr(limits, "HISTORY_BYTES", size)
        await service.retention.roll()
        assert len(await stored_posts(service)) == 30

        monkeypatch.setattr(limits, "HISTORY_BYTES", size - 1)
        await asyncio.gather(service.retention.roll(), service.retention.roll())
        await service.retention.roll()
        assert [post.seq for post in await stored_posts(service)] == list(range(5, 31))
    own_space.up()
    history = own_space.cotal("history", "--limit", "50")
    assert [number for number in range(30) if f"post {number:02}" in history] == list(range(4, 30))


async def test_history_is_cut_although_a_reader_cannot_be_told():
    reader, admin, index, outbox = Mock(subscriptions=[Mock()]), AsyncMock(), AsyncMock(), AsyncMock()
    admin.queues.return_value = [reader.channel_queue()]
    index.run.return_value = [("general", 2)]
    outbox.dm.side_effect = CotalError("Its mailbox is full.", "resource-exhausted")
    history = retention.Retention(Mock(), Mock(by_name={"ann": reader, "bob": reader}), admin, index, outbox)
    await history._cut(Stream.CHAT, 3, "rolled off")
    admin.purge_before.assert_awaited_once_with(Stream.CHAT, 3)
    index.forget_before.assert_awaited_once_with(Stream.CHAT, 3)
    assert outbox.dm.await_count == 2
