"""Writing to streams, and reading them directly, in ways that ride out a broker restart."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from cotal.mesh.link import PATIENCE_SECONDS, Headers, Link, NoResponders, Unanswered, status_of
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.subjects import JS, Stream

T = TypeVar("T")

_PAGE = {"batch": 500, "max_bytes": 4 * limits.MIB}
_QUEUE_FULL = 10077
NO_LEADER = 10008


class ApiError(Struct, frozen=True):
    err_code: int = 0
    description: str = ""


class Stored(Struct, frozen=True):
    seq: int = 0
    duplicate: bool = False
    error: ApiError | None = None


class Record(Struct, frozen=True):
    subject: str
    seq: int
    data: bytes
    stamp: str

    @property
    def ms(self) -> int:
        """When it was stored, by the broker's clock."""
        return int(datetime.fromisoformat(self.stamp).timestamp() * 1000)


async def persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats a request that is safe to repeat while the broker, or one of its streams, is coming back."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    pause, sent = 0.005, False
    while True:
        try:
            return await attempt()
        except CotalError as error:
            sent = sent or error.outcome == "unknown"
            if not isinstance(error, NoResponders | Unanswered) or time.monotonic() > deadline:
                error.outcome = "unknown" if sent else error.outcome
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 2, 0.25)


_decode_stored = msgspec.json.Decoder(Stored).decode


async def store(link: Link, subject: str, data: bytes, headers: Headers | None = None) -> Stored:
    """Returns once the data is on disk. With a Nats-Msg-Id header, retries store it once."""
    stored = _decode_stored((await persist(lambda: link.request(subject, data, headers))).data)
    if stored.error is None:
        return stored
    if stored.error.err_code == _QUEUE_FULL and "per subject" in stored.error.description:
        raise CotalError(
            f"That reader already has {limits.UNREAD_PER_SENDER:,} unread messages from you, which is the limit: "
            "wait until some are read.",
            "resource-exhausted",
        )
    raise CotalError(f"The broker could not store it ({stored.error.description}): check `cotal status`.", "conflict")


async def drain_archive(link: Link) -> None:
    """Returns once the archive holds every DM whose sender has been told that it is stored.

    The archive takes its copies a moment later, and in order. A write that it must refuse queues behind them.
    """
    subject = link.subjects.all(Stream.ARCHIVE).replace(">", "drain")
    await persist(lambda: link.request(subject, b"", {"Nats-Expected-Stream": "none"}))


def record_of(reply: Msg) -> Record:
    """A direct read, or a stream's copy on the feed."""
    headers = reply.headers or {}
    return Record(headers["Nats-Subject"], int(headers["Nats-Sequence"]), reply.data, headers["Nats-Time-Stamp"])


async def last(link: Link, stream: Stream, subject: str) -> Record | None:
    reply = await persist(lambda: link.request(f"{JS}.DIRECT.GET.{stream}.{subject}"))
    return None if status_of(reply) else record_of(reply)


async def _page(link: Link, stream: Stream, subject: str, start: int) -> tuple[list[Record], bool]:
    await link.ready()
    replies: asyncio.Queue[Msg | None] = asyncio.Queue()
    records: list[Record] = []
    with link.replies(replies.put_nowait) as inbox:
        request = {"seq": start, "next_by_subj": subject, **_PAGE}
        await link.publish(f"{JS}.DIRECT.GET.{stream}", msgspec.json.encode(request), inbox)
        timer = asyncio.get_running_loop().call_later(10, replies.put_nowait, None)
        try:
            while (reply := await replies.get()) is not None:
                if (status := status_of(reply)) == "503":
                    raise NoResponders(link.login)
                if status:
                    return records, (reply.headers or {}).get("Nats-Num-Pending", "0") != "0"
                records.append(record_of(reply))
        finally:
            timer.cancel()
    raise Unanswered


async def pages(link: Link, stream: Stream, subject: str = ">", after: int = 0) -> AsyncIterator[list[Record]]:
    """Everything stored on a subject after a sequence, in order, a bounded page at a time."""
    more = True
    while more:
        records, more = await persist(lambda start=after + 1: _page(link, stream, subject, start))  # type: ignore[misc]
        if not records:
            return
        after = records[-1].seq
        yield records
