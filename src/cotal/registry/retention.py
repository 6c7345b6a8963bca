"""Rolls history by age and size. The registry does this itself so that it can tell each reader what it missed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from cotal.mesh import streams
from cotal.mesh.admin import Streams, StreamState
from cotal.mesh.link import Link
from cotal.mesh.nursery import log
from cotal.mesh.outbox import Outbox
from cotal.mesh.streams import Record
from cotal.registry.index import INDEXED, Index
from cotal.registry.principals import Principals
from cotal.wire import limits
from cotal.wire.authority import hosts_runs
from cotal.wire.channels import covers
from cotal.wire.directory import Principal, Subscription
from cotal.wire.durations import DAY_MS, now_ms
from cotal.wire.errors import CotalError
from cotal.wire.registry import Clear, Cleared, EndedRun
from cotal.wire.runs import is_run
from cotal.wire.subjects import Stream, reader_of
from cotal.wire.text import plural

_HISTORY_OF = {Stream.DM: Stream.ARCHIVE, Stream.ROLE: Stream.ARCHIVE, Stream.MENTION: Stream.CHAT}


class Retention:
    def __init__(self, link: Link, principals: Principals, admin: Streams, index: Index, outbox: Outbox) -> None:
        self.on_old_mail: list[Callable[[Stream, Sequence[Record]], None]] = []  # unread, and older than the history
        self.on_clear: list[Callable[[], Awaitable[None]]] = []  # for what else holds the words of DMs
        self._old_mail_known_to: int | None = None  # the generation of the index that has been told of it
        self._link = link
        self._principals = principals
        self._admin = admin
        self._index = index
        self._outbox = outbox
        self._cutting = asyncio.Lock()

    async def roll(self) -> None:
        """Deletes history that is too old or too large: a day or a tenth at a time, so that it is seldom needed."""
        await self._index.catch_up(*self._index.takers)
        for stream in INDEXED:
            await self._index.catch_up(stream)
            state = await self._admin.state(stream)
            if cut := await self._index.run(self._where_to_cut, stream, state):
                await self._cut(stream, cut, "rolled off")
        await self._look_at_old_mail()

    def _where_to_cut(self, stream: Stream, state: StreamState) -> int | None:
        """Returns the first sequence to keep, or None if nothing has to go."""
        if (oldest := self._index.oldest(stream)) is None:
            return None
        oldest_seq, oldest_ms = oldest
        cut, horizon = state.first_seq, now_ms() - limits.HISTORY_DAYS * DAY_MS
        if oldest_ms < horizon - DAY_MS:
            newest_old = "SELECT max(seq) FROM messages WHERE stream = ? AND ms < ?"
            cut = max(cut, self._index.db.execute(newest_old, (stream, horizon)).fetchone()[0] + 1)
        if state.bytes > limits.HISTORY_BYTES:
            cut = max(cut, state.first_seq + state.messages // 10 + 1)
        return cut if cut > oldest_seq else None

    async def clear(self, _: str, request: Clear) -> Cleared:
        """Deletes the history. Unread DMs are not history, and stay."""
        count = 0
        for callback in self.on_clear if request.dms else ():
            await callback()
        for stream in reversed(INDEXED):  # the archive first, since the notices about channels go into it
            if request.dms or stream is not Stream.ARCHIVE:
                await self._index.catch_up(stream)
                last = await self._index.run(self._index.cursor, stream)
                count += await self._cut(stream, last + 1, "were cleared by the operator")
        if request.dms:  # receipts can hold an agent's closing words
            await self._admin.purge_subject(Stream.RECEIPT, ">")
        await self._look_at_old_mail()
        await self._announce_deletion()
        return Cleared(messages=count)

    async def delete_journal(self, caller: str, ended: EndedRun) -> None:
        if not (hosts_runs(self._principals.get(caller)) and is_run(ended.run)):
            raise CotalError("Only a run's own manager deletes it: use `cotal run delete`.", "permission-denied")
        await self._admin.purge_subject(Stream.RUN, self._link.subjects.run(ended.run, ">"))
        await self._announce_deletion()

    async def _announce_deletion(self) -> None:
        with contextlib.suppress(CotalError):  # history may be being cleared because the disk is full
            await streams.store(self._link, self._link.subjects.deleted(), b"{}")

    async def _look_at_old_mail(self) -> None:
        """Goes through the unread mail that is older than the history, once after a start and after each cut.

        It is deleted if its reader has left for good, and otherwise passed to `on_old_mail`.
        """
        async with self._cutting:
            if self._old_mail_known_to != (generation := self._index.generation):
                for queue, history in _HISTORY_OF.items():
                    await self._look_at_queue(queue, await self._start_of(history))
                self._old_mail_known_to = generation

    async def _start_of(self, history: Stream) -> int:
        """Gives the time from which a history is complete, or 0 if it has never lost anything."""
        now = now_ms()
        await self._index.catch_up(history)
        if (await self._admin.state(history)).first_seq <= 1:
            return 0
        oldest = await self._index.run(self._index.oldest, history)
        return min(now, oldest[1]) if oldest else now

    async def _look_at_queue(self, queue: Stream, until: int) -> None:
        async for page in streams.pages(self._link, queue):
            old = [record for record in page if record.ms <= until]
            unwanted = {record.subject: record.seq for record in old if self._has_left(reader_of(record.subject))}
            for subject, last in unwanted.items():
                await self._admin.purge_subject(queue, subject, before=last + 1)
            for callback in self.on_old_mail:
                await self._index.run(callback, queue, [record for record in old if record.subject not in unwanted])
            if len(old) < len(page):
                break

    def _has_left(self, reader: str) -> bool:
        return reader in self._principals.by_id and self._principals.by_id[reader].retired

    async def _cut(self, stream: Stream, before: int, how: str) -> int:
        async with self._cutting:
            floors = {queue.name: queue.ack_floor.stream_seq for queue in await self._admin.queues(stream)}
            notices = []
            for entry in list(self._principals.by_name.values()):
                missed = {
                    channel: count
                    for subscription in entry.subscriptions
                    if (floor := floors.get(entry.channel_queue(subscription.pattern).name)) is not None
                    for channel, count in await self._index.run(
                        self._unread, stream, entry, subscription, floor, before
                    )
                }
                if missed:
                    listed = ", ".join(
                        f"{plural(count, 'post')} in #{name}" for name, count in list(missed.items())[:20]
                    )
                    notices.append((entry, f"You fell behind, and these {how} before you read them: {listed}."))
            self._old_mail_known_to = None
            if before > 1:  # a purge up to sequence 1 or less would take everything
                await self._admin.purge_before(stream, before)
            for entry, text in notices:  # only now, since the disk may have been full
                try:
                    await self._outbox.dm(entry, text, wake=False)
                except CotalError as error:
                    log.warning("%s was not told of the posts that it missed: %s", entry.name, error)
            return await self._index.forget_before(stream, before)

    def _unread(
        self, stream: Stream, reader: Principal, subscription: Subscription, floor: int, before: int
    ) -> list[tuple[str, int]]:
        db, after = self._index.db, max(floor, subscription.since)
        posts = "SELECT count(*) FROM messages WHERE stream = ?1 AND target = ?2 AND seq > ?3 AND seq < ?4"
        by_others = f"SELECT ({posts}) - ({posts} AND sender = ?5)"  # each is counted in an index alone
        channels = db.execute("SELECT name FROM channels WHERE stream = ? ORDER BY name", (stream,)).fetchall()
        return [
            (channel, count)
            for (channel,) in channels
            if covers(subscription.pattern, channel)
            and (count := db.execute(by_others, (stream, channel, after, before, reader.id)).fetchone()[0])
        ]
