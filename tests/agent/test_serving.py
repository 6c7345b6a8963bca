"""One call's trouble does not end the server of an endpoint."""

import asyncio
import contextlib
from types import SimpleNamespace

import msgspec
from nats.errors import MaxPayloadError

from cotal.mesh.endpoints import serve
from cotal.wire import control, limits
from cotal.wire.subjects import Subjects

MAX_PAYLOAD = 2 * limits.MESSAGE_BYTES


class OneListener:
    """A link with one subscription, which refuses what the broker's client would."""

    id, subjects = "local.me", Subjects("test")

    def __init__(self):
        self.published = asyncio.Queue()

    def listen(self, subject, handler, group):
        self.handler = handler
        return contextlib.nullcontext()

    async def flush(self):
        pass

    async def publish(self, subject, data):
        if len(data) > MAX_PAYLOAD:
            raise MaxPayloadError
        self.published.put_nowait(msgspec.json.decode(data))


async def test_a_call_whose_id_leaves_no_room_for_an_answer_is_ignored():
    link = OneListener()
    async with serve(link, {control.PING: lambda *_: asyncio.sleep(0)}, anycast=False):
        for id in ("x" * (MAX_PAYLOAD - len('{"id":""}')), "next"):
            await link.handler(SimpleNamespace(subject="call.local.ann", data=msgspec.json.encode({"id": id})))
        assert await link.published.get() == {"id": "next", "result": {}}
