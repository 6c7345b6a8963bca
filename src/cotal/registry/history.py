"""Serves the past: history within a reader's ACL and each channel's replay policy, and the list of channels."""

import functools
import sqlite3
from collections.abc import Callable

import msgspec

from cotal.registry.cards import ChannelCards
from cotal.registry.index import Index, IndexBehindError
from cotal.registry.principals import Principals
from cotal.wire import limits
from cotal.wire.authority import is_agent, is_operator
from cotal.wire.channels import TRANSCRIPT_PREFIX, check_pattern, covers, is_concrete, is_transcript
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, Posted, admit
from cotal.wire.registry import ChannelRow, Channels, History, HistoryQuery, MessageThread, Threads
from cotal.wire.runs import is_run
from cotal.wire.subjects import Stream, stream_of
from cotal.wire.text import for_terminal, one_line

_A_MOMENT = 5_000  # records. Those who can do without the index wait for no more than these


class Scope(msgspec.Struct, frozen=True):
    """Messages that a reader may see: those to a target, from a sender, and stored since a time."""

    stream: Stream
    target: str | None = None
    sender: str | None = None
    since: int = 0


class HistoryReader:
    def __init__(self, principals: Principals, cards: ChannelCards, index: Index) -> None:
        self._principals = principals
        self._cards = cards
        self._index = index

    def _child(self, reader: Principal, channel: str) -> Principal | None:
        writer = (
            self._principals.by_name.get(channel.removeprefix(TRANSCRIPT_PREFIX)) if is_transcript(channel) else None
        )
        return writer if writer and writer.parent == reader.id else None

    def check_may_read(self, reader: Principal, pattern: str) -> str | None:
        """Raises unless allowed. A parent may read its own child's transcript alone, and gets that child's id."""
        if reader.rights.may_read(pattern):
            return None
        if child := self._child(reader, pattern):
            return child.id
        if is_transcript(pattern):
            fix = "a transcript is for the operator, the agent's parent, and those whose allowSubscribe has it or tr-*"
        else:
            fix = f"allowSubscribe permits {', '.join(reader.rights.read) or 'no channel'}"
        raise CotalError(f"{reader.name} may not read #{pattern}: {fix}.", "permission-denied")

    async def channels(self, caller: str, _: Nothing) -> Channels:
        """Lists the channels that the caller may read or post to."""
        reader, unindexed = self._principals.get(caller), 0
        try:
            counts = await self._index.read([Stream.CHAT, Stream.TRANSCRIPT], self._counts, within=_A_MOMENT)
        except IndexBehindError as behind:
            counts, unindexed = await self._index.run(self._counts), behind.left
        return Channels(
            channels=tuple(
                ChannelRow(
                    name=name,
                    card=self._cards.of(name),
                    registered=name in self._cards.registered,
                    messages=counts.get(name, 0),
                )
                for name in sorted({*counts, *self._cards.registered})
                if reader.rights.may_read(name)
                or any(covers(pattern, name) for pattern in reader.rights.post)
                or self._child(reader, name)
            ),
            unindexed=unindexed,
        )

    def _counts(self) -> dict[str, int]:
        return dict(self._index.db.execute("SELECT name, messages FROM channels WHERE messages > 0"))

    async def threads(self, _: str, __: Nothing) -> Threads:
        """Lists who has written to whom, for the operator. A run's DMs are left out, since nobody can answer them."""
        return Threads(threads=await self._index.read([Stream.ARCHIVE], self._threads))

    def _threads(self) -> tuple[MessageThread, ...]:
        pairs = self._index.db.execute(
            "SELECT target, sender, count(*), max(seq) AS last FROM messages INDEXED BY by_both WHERE stream = ? "
            "GROUP BY target, sender ORDER BY last",
            (Stream.ARCHIVE,),
        )
        spoken = [pair for pair in pairs if not is_run(self._principals.sender(pair[1]).name)]
        return tuple(self._thread(target, count, last) for target, _, count, last in spoken[-2 * limits.VIEW_PLACES :])

    def _thread(self, target: str, count: int, last: int) -> MessageThread:
        message, ms = self.message(Stream.ARCHIVE, last), "SELECT ms FROM messages WHERE stream = ? AND seq = ?"
        return MessageThread(
            sender=message.sender,
            target=target,
            to=self._principals.sender(target).name if message.to else target,
            messages=count,
            ts=self._index.db.execute(ms, (Stream.ARCHIVE, last)).fetchone()[0],
            gist=one_line(message.text, 100, for_terminal),
        )

    def channel_scopes(self, reader: Principal, pattern: str) -> list[Scope]:
        """Gives the part of a pattern that the reader may read. Replay policy binds agents, and not the operator."""
        writer = self.check_may_read(reader, pattern) if is_concrete(check_pattern(pattern)) else None
        everyone = "SELECT name, stream FROM channels"
        rows = self._index.db.execute(
            *((f"{everyone} WHERE name = ?", (pattern,)) if is_concrete(pattern) else (everyone,))
        )
        launched = self._principals.by_id[writer].enrolled_at if writer else 0  # its earlier work was for others
        bound = is_agent(reader)
        return [
            Scope(Stream(stream), name, writer, max(launched, self._replay_from(name) if bound else 0))
            for name, stream in rows
            if covers(pattern, name) and (writer or reader.rights.may_read(name))
        ]

    def _replay_from(self, channel: str) -> int:
        card = self._cards.of(channel)
        if not card.replays:
            return 1 << 62
        return now_ms() - int(card.replay_seconds * 1000) if card.replay_seconds is not None else 0

    def mail_scopes(self, reader: Principal) -> list[Scope]:
        if is_operator(reader):
            return [Scope(Stream.ARCHIVE)]
        return [Scope(Stream.ARCHIVE, target=reader.id), Scope(Stream.ARCHIVE, sender=reader.id)]

    async def backfill(self, caller: str, pattern: str, until: int) -> tuple[Posted, ...] | None:
        """Gives a channel's latest posts, or None while the index is far behind, which must not hold up a join."""
        stream, query = stream_of(pattern), HistoryQuery(channel=pattern, before=until + 1)
        try:
            return (await self._index.read([stream], self._page, caller, stream, query, within=_A_MOMENT)).posts
        except IndexBehindError:
            return None

    async def read(self, caller: str, query: HistoryQuery) -> History:
        stream = Stream.ARCHIVE if query.dms else stream_of(query.channel)
        return await self._index.read([stream], self._page, caller, stream, query)

    def _page(self, caller: str, stream: Stream, query: HistoryQuery) -> History:
        reader = self._principals.get(caller)
        scopes = self.mail_scopes(reader) if query.dms else self.channel_scopes(reader, query.channel)
        limit, forward = max(1, min(query.limit, limits.HISTORY_PAGE)), query.after is not None
        first_since = functools.cache(functools.partial(self._index.first_since, stream))
        found = sorted(
            {seq for s in scopes for seq in self._find(s, query, limit + 1, first_since)}, reverse=not forward
        )
        posts, size = list[Posted](), 0
        for seq in found[:limit]:
            post, length = self._posted(stream, seq)
            if (size := size + length + 512) > limits.MESSAGE_BYTES and posts:
                break
            posts.append(post)
        gone = query.after is not None and any(self._lost_after(scope, query.after) for scope in scopes)
        return History(posts=tuple(posts if forward else reversed(posts)), more=len(found) > len(posts), gone=gone)

    def _find(self, scope: Scope, query: HistoryQuery, limit: int, first_since: Callable[[int], int]) -> list[int]:
        if scope.since > now_ms():
            return []
        since = max(scope.since, query.since or 0)
        tests = {
            "target = ?": scope.target,
            "sender = ?": scope.sender,
            "sender IS ?": query.sender,
            "target IS ?": query.to,
            "seq > ?": max(first_since(since) - 1 if since else 0, query.after or 0),  # time alone has no index
            "seq < ?": query.before,
            "ms >= ?": since,
        }
        used = {test: value for test, value in tests.items() if value is not None}
        where = " AND ".join([f"stream = '{scope.stream}'", *used])
        order = "DESC" if query.after is None else "ASC"
        rows = self._index.db.execute(
            f"SELECT seq FROM messages WHERE {where} ORDER BY seq {order} LIMIT ?", [*used.values(), limit]
        )
        return [seq for (seq,) in rows]

    def _lost_after(self, scope: Scope, after: int) -> bool:
        db = self._index.db
        rolled = db.execute("SELECT 1 FROM channels WHERE name = ? AND rolled > ?", (scope.target, after))
        following = "SELECT ms FROM messages WHERE stream = ? AND target = ? AND seq > ? ORDER BY seq LIMIT 1"
        return bool(rolled.fetchone()) or any(
            ms < scope.since for (ms,) in db.execute(following, (scope.stream, scope.target, after))
        )

    def message(self, stream: Stream, seq: int) -> Message:
        return self._posted(stream, seq)[0].message

    def _posted(self, stream: Stream, seq: int) -> tuple[Posted, int]:
        """Gives an indexed message under its sender's true name, and its size."""
        row = self._index.db.execute("SELECT subject, data FROM messages WHERE stream = ? AND seq = ?", (stream, seq))
        if (found := row.fetchone()) is None:
            raise CotalError("That message has just rolled off the history.", "not-found")
        subject, data = found
        if (message := admit(subject, data)) is None:
            raise sqlite3.DatabaseError("a message in it cannot be read")  # only admitted ones are indexed
        sender = self._principals.sender(message.sender.id)
        return Posted(seq, msgspec.structs.replace(message, sender=sender)), len(data)
