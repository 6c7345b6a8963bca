"""Reads one channel straight from its stream, from a moment on. Only the mesh's own manager may."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

import msgspec

from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.wire.messages import Message, admit
from cotal.wire.subjects import ANY, JS, Stream


class Tail:
    def __init__(self, link: Link, channel: str, since: int) -> None:
        self._link = link
        self.subject = link.subjects.chat(ANY, channel)
        self._since = since
        self._after: int | None = None

    async def news(self) -> AsyncIterator[tuple[int, Message]]:
        """Yields the posts not yet given, each with the time at which the broker stored it."""
        if self._after is None:
            moment = datetime.fromtimestamp(self._since / 1000, UTC)
            request = msgspec.json.encode({"start_time": moment, "next_by_subj": self.subject})
            reply = await streams.retry(lambda: self._link.request(f"{JS}.DIRECT.GET.{Stream.CHAT}", request))
            if (first := streams.found(reply)) is None:
                return
            self._after = first.seq - 1
        async for page in streams.pages(self._link, Stream.CHAT, self.subject, self._after):
            for record in page:
                self._after = record.seq
                if record.ms > self._since and (message := admit(record.subject, record.data)):
                    yield record.ms, message
