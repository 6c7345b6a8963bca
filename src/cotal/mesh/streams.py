"""Writing to streams, and reading them directly, in ways that ride out a broker restart."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from cotal.mesh.link import OUTAGE_SECONDS, Headers, Link, NoResponders, Unanswered, status_of
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.subjects import JS, Stream

T = TypeVar("T")

_PAGE = {"batch": 500, "max_bytes": 4 * limits.MIB}
_QUEUE_FULL = 10077
_NO_SUCH_MESSAGE = 10037
NO_LEADER = 10008
# Not refusals: a write with the same id or fence is still on its way to the replicas, or the stream is too busy.
_UNDECIDED = (NO_LEADER, 10158, 10163, 10164, 10167)


class ApiError(Struct, frozen=True):
    err_code: int = 0
    description: str = ""


class ApiReply(Struct):
    """The part that every answer of the broker's APIs has."""

    error: ApiError | None = None


class StoreAck(Struct, frozen=True):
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


async def retry(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats a request that is safe to repeat while the broker, or one of its streams, is coming back."""
    deadline = time.monotonic() + OUTAGE_SECONDS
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


_decode_stored = msgspec.json.Decoder(StoreAck).decode


async def store(link: Link, subject: str, data: bytes, headers: Headers | None = None) -> StoreAck:
    """Returns once the data is on disk. With a Nats-Msg-Id header, retries store it once."""

    async def attempt() -> StoreAck:
        answer = _decode_stored((await link.request(subject, data, headers)).data)
        if answer.error and answer.error.err_code in _UNDECIDED:
            raise Unanswered
        return answer

    stored = await retry(attempt)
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
    await retry(lambda: link.request(subject, b"", {"Nats-Expected-Stream": "none"}))


def record_of(reply: Msg) -> Record:
    """Unpacks a direct read, or a stream's copy on the feed."""
    headers = reply.headers or {}
    return Record(headers["Nats-Subject"], int(headers["Nats-Sequence"]), reply.data, headers["Nats-Time-Stamp"])


def found(reply: Msg) -> Record | None:
    """Returns what a direct read gave, or None at the end of a batch or if there is no such message."""
    if (status := status_of(reply)) in ("204", "404"):
        return None
    if status:
        why = (reply.headers or {}).get("Description", status)
        raise CotalError(f"The broker could not read a stream ({why}): check `cotal status`.", "internal")
    return record_of(reply)


async def last(link: Link, stream: Stream, subject: str) -> Record | None:
    """Reads a subject's last record. In a cluster any replica answers, so a write of a moment ago may be missing."""
    return found(await retry(lambda: link.request(f"{JS}.DIRECT.GET.{stream}.{subject}")))


class _StoredMessage(Struct):
    data: bytes = b""


class _LeadersAnswer(Struct):
    message: _StoredMessage | None = None
    error: ApiError = ApiError()


async def last_from_leader(link: Link, stream: Stream, subject: str) -> bytes | None:
    """Reads a subject's last record. It is slower than `last`, and sees every write that was answered."""

    async def attempt() -> bytes | None:
        reply = await link.request(f"{JS}.STREAM.MSG.GET.{stream}", msgspec.json.encode({"last_by_subj": subject}))
        answer = msgspec.json.decode(reply.data, type=_LeadersAnswer)
        if answer.message is None and answer.error.err_code != _NO_SUCH_MESSAGE:
            raise Unanswered
        return answer.message.data if answer.message else None

    return await retry(attempt)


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
                if status_of(reply) == "503":
                    raise NoResponders(link.login)
                if (record := found(reply)) is None:
                    return records, (reply.headers or {}).get("Nats-Num-Pending", "0") != "0"
                records.append(record)
        finally:
            timer.cancel()
    raise Unanswered


async def pages(link: Link, stream: Stream, subject: str = ">", after: int = 0) -> AsyncIterator[list[Record]]:
    """Yields everything stored on a subject after a sequence, in order, a bounded page at a time."""
    more = True
    while more:
        records, more = await retry(lambda start=after + 1: _page(link, stream, subject, start))  # type: ignore[misc]
        if not records:
            return
        after = records[-1].seq
        yield records
