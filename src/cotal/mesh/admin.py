"""The registry's administration of the broker's streams and consumers. No agent can reach these subjects."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from cotal.mesh.link import Link, Unanswered
from cotal.mesh.nursery import all_of
from cotal.mesh.queues import ROLE_LEASE_SECONDS, SECOND, QueueState
from cotal.mesh.streams import NO_LEADER, ApiError, ApiReply, retry
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.subjects import Queue, Stream, Subjects

T = TypeVar("T")

DAY = 86_400 * SECOND
_STREAM_EXISTS = 10058
_NO_SUCH_CONSUMER = 10014
# Left unset or at -1, the broker allows a stream 1,000 consumers, and a consumer 512 waiting pulls.
_PLENTY = 1 << 30


class StreamState(Struct):
    messages: int
    bytes: int
    first_seq: int
    last_seq: int


class _StreamInfo(Struct):
    state: StreamState


class _Queues(Struct):
    total: int
    consumers: list[QueueState] | None = None


def stream_configs(subjects: Subjects, replicas: int = 1) -> dict[Stream, dict[str, Any]]:
    # Unread mail has no age limit, and a flood is refused for its own sender and reader alone.
    queue = {
        "retention": "workqueue",
        "max_msgs_per_subject": limits.UNREAD_PER_SENDER,
        "discard": "new",
        "discard_new_per_subject": True,
    }
    # The registry rolls history, because it can tell readers what they missed. This cap is for when it is down.
    history = {"max_bytes": 2 * limits.HISTORY_BYTES}
    lazily = {"persist_mode": "async"} if replicas == 1 else {}  # a replicated stream may not
    configs: dict[Stream, dict[str, Any]] = {
        Stream.CHAT: history,
        Stream.TRANSCRIPT: history,
        Stream.DM: queue,
        Stream.ROLE: queue,
        Stream.MENTION: queue,
        Stream.RECEIPT: {"max_bytes": limits.HISTORY_BYTES, "max_age": limits.HISTORY_DAYS * DAY},
        # On disk only so that the stream survives a restart; a lost heartbeat is not worth an fsync.
        Stream.PRESENCE: {"max_msgs_per_subject": 1, "max_msg_size": 32_768, **lazily},
        Stream.DIRECTORY: {"max_msgs_per_subject": 1},
        Stream.RUN: {},
    }
    layout = {
        stream: {
            "subjects": [subjects.all(stream)],
            "republish": {"src": subjects.all(stream), "dest": subjects.feed(stream)},
            **config,
        }
        for stream, config in configs.items()
    }
    archived = [subjects.feed(Stream.DM), subjects.feed(Stream.ROLE), subjects.all(Stream.ARCHIVE)]
    layout[Stream.ARCHIVE] = {"subjects": archived, **history}
    layout[Stream.STATE] = {"subjects": [subjects.all(Stream.STATE)], "max_msgs_per_subject": 1, "allow_msg_ttl": True}
    if replicas > 1:
        layout[Stream.LEASE] = {"subjects": [subjects.all(Stream.LEASE)], "max_msgs_per_subject": 1}
    return {stream: {"num_replicas": replicas, "max_consumers": _PLENTY, **config} for stream, config in layout.items()}


class Streams:
    def __init__(self, link: Link, replicas: int = 1) -> None:
        self._link = link
        self._replicas = replicas

    async def _api(self, subject: str, body: object = None, tolerate: int = 0) -> bytes | None:
        data = b"" if body is None else msgspec.json.encode(body)
        timeout = 30 if self._replicas == 1 else 5  # between leaders, a cluster drops requests without a word

        async def attempt() -> tuple[Msg, ApiError | None]:
            reply = await self._link.request(f"$JS.API.{subject}", data, timeout=timeout)
            error = msgspec.json.decode(reply.data, type=ApiReply).error
            if error and error.err_code == NO_LEADER:
                raise Unanswered
            return reply, error

        reply, error = await retry(attempt)
        if error and error.err_code != tolerate:
            raise CotalError(f"The broker refused {subject}: {error.description}.", "internal", "unknown")
        return None if error else reply.data

    async def _ask(self, subject: str, kind: type[T], body: object = None) -> T:
        return msgspec.json.decode(await self._api(subject, body) or b"", type=kind)

    async def create_all(self) -> None:
        configs = stream_configs(self._link.subjects, self._replicas)
        await all_of(*(self._ensure(*stream) for stream in configs.items()))

    async def _ensure(self, stream: Stream, config: dict[str, Any]) -> None:
        config = {"name": stream, "allow_direct": True, **config}
        if not await self._api(f"STREAM.CREATE.{stream}", config, tolerate=_STREAM_EXISTS):
            await self._api(f"STREAM.UPDATE.{stream}", config)

    async def state(self, stream: Stream) -> StreamState:
        return (await self._ask(f"STREAM.INFO.{stream}", _StreamInfo)).state

    async def purge_before(self, stream: Stream, seq: int) -> None:
        await self._api(f"STREAM.PURGE.{stream}", {"seq": seq})

    async def purge_subject(self, stream: Stream, subject: str, before: int = 0) -> None:
        """Deletes what is stored on a subject: all of it, or what comes before a sequence."""
        await self._api(f"STREAM.PURGE.{stream}", {"filter": subject, "seq": before})

    async def delete_message(self, stream: Stream, seq: int) -> None:
        await self._api(f"STREAM.MSG.DELETE.{stream}", {"seq": seq, "no_erase": True})

    async def make_queue(self, queue: Queue, filters: list[str], after: int | None = None) -> None:
        assert filters, "an empty filter would mean the whole stream"
        shared = queue.stream is Stream.ROLE
        config = {
            "durable_name": queue.name,
            "filter_subjects": filters,
            "ack_policy": "explicit",
            # A private queue never redelivers on a timer: its reader rewinds it after a break.
            "ack_wait": ROLE_LEASE_SECONDS * SECOND if shared else 3650 * DAY,
            "max_ack_pending": -1,
            **({"max_waiting": _PLENTY} if shared else {}),
            **({} if after is None else {"deliver_policy": "by_start_sequence", "opt_start_seq": after + 1}),
        }
        await self._api(f"CONSUMER.CREATE.{queue.stream}.{queue.name}", {"stream_name": queue.stream, "config": config})

    async def delete_queue(self, queue: Queue) -> None:
        await self._api(f"CONSUMER.DELETE.{queue.stream}.{queue.name}", tolerate=_NO_SUCH_CONSUMER)

    async def queues(self, stream: Stream) -> list[QueueState]:
        found: list[QueueState] = []
        while True:
            page = await self._ask(f"CONSUMER.LIST.{stream}", _Queues, {"offset": len(found)})
            found += page.consumers or []
            if not page.consumers or len(found) >= page.total:
                return found
