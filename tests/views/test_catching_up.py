"""What a view reads after an outage. The mesh is a stand-in, so that a post can come at an exact moment."""

import asyncio
from datetime import UTC, datetime
from unittest.mock import AsyncMock, MagicMock

import msgspec

from cotal.mesh import streams
from cotal.mesh.nursery import Nursery
from cotal.views.watcher import Watcher
from cotal.wire import registry
from cotal.wire.directory import Principal
from cotal.wire.messages import Message, Part
from cotal.wire.rights import Rights
from cotal.wire.subjects import Subjects


async def test_a_post_just_after_an_outage_does_not_hide_those_made_during_it(monkeypatch):
    me, subjects = Principal(id="local.viewer", name="viewer", rights=Rights(read=(">",))), Subjects("main")
    stored: list[registry.Posted] = []

    def post(text: str) -> streams.Record:
        seq = len(stored) + 1
        message = Message(id=text, ts=seq * 1000, sender=me.sender, parts=(Part("text", text),), channel="general")
        stored.append(registry.Posted(seq=seq, message=message))
        stamp = datetime.fromtimestamp(seq, UTC).isoformat()
        return streams.Record(subjects.chat(me.id, "general"), seq, msgspec.json.encode(message), stamp)

    async def call(command, query, timeout):
        if command is registry.CHANNELS:
            return registry.Channels()
        return registry.History(posts=tuple(one for one in stored if one.message.ts >= (query.since or 0)))

    client = MagicMock(call=call, directory=AsyncMock(**{"by_id.return_value": me, "members.return_value": []}))
    client.link.up = up = asyncio.Event()
    monkeypatch.setattr(streams, "last", AsyncMock(return_value=None))
    watcher = Watcher(client, me, Nursery())
    await watcher._on_message(post("before"))

    watcher._fall_behind()
    post("during")
    up.set()
    await watcher._on_message(post("after"))
    await watcher._catch_up()

    assert {row.text for row in watcher.model.posts} == {"before", "during", "after"}
