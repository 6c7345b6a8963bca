"""A SQLite copy of the streams that hold history. It can be deleted at any time, and is rebuilt from them."""

import asyncio
import bisect
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from cotal.mesh import streams
from cotal.mesh.admin import Streams
from cotal.mesh.link import Link
from cotal.mesh.streams import Record
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, admit
from cotal.wire.subjects import Stream

INDEXED = [Stream.CHAT, Stream.TRANSCRIPT, Stream.ARCHIVE]

_WORTH_THE_WAIT = 50_000  # records, which take several seconds to index
_SLICE = 20_000  # messages deleted at once, which holds the daemon for about a third of a second
_BREATH_SECONDS = 0.02  # between slices, for it to answer those who waited
_LAYOUT = 4
_SCHEMA = f"""
CREATE TABLE messages (
    row INTEGER PRIMARY KEY, stream TEXT, seq INTEGER, ms INTEGER, target TEXT, sender TEXT, subject TEXT, data BLOB
);
CREATE UNIQUE INDEX in_order ON messages (stream, seq);
CREATE INDEX by_target ON messages (stream, target, seq);
CREATE INDEX by_both ON messages (stream, target, sender, seq);
CREATE INDEX by_sender ON messages (sender, seq) WHERE stream = '{Stream.ARCHIVE}';
-- `rolled` is the last sequence that the channel has lost.
CREATE TABLE channels (name TEXT PRIMARY KEY, stream TEXT, messages INTEGER, rolled INTEGER DEFAULT 0);
CREATE TABLE cursors (stream TEXT PRIMARY KEY, seq INTEGER);
PRAGMA user_version = {_LAYOUT};
"""


def _open(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    try:
        if db.execute("PRAGMA user_version").fetchone()[0] == _LAYOUT:
            return db
    except sqlite3.DatabaseError:
        pass  # damaged, so it is made again like one of another layout
    db.close()
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()
    db = sqlite3.connect(path)
    db.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)
    return db


class Behind(CotalError):
    def __init__(self, left: int) -> None:
        super().__init__(
            f"The daemon is indexing the history, with {left:,} records to go: try again shortly.", "unavailable"
        )
        self.left = left


class Derived(Protocol):
    """Further tables, which gain rows in the same transaction as the messages, and lose them first."""

    def add(self, stream: Stream, posts: Sequence[tuple[Record, Message]]) -> None: ...

    def forget_before(self, stream: Stream, seq: int) -> None: ...


class Index:
    def __init__(self, link: Link, admin: Streams, path: Path) -> None:
        self._link = link
        self._admin = admin
        self._reading = {stream: asyncio.Lock() for stream in Stream}
        self.derived: list[Derived] = []
        self.takers: dict[Stream, Callable[[list[Record]], None]] = {}  # for streams that hold something else
        self.db = _open(path)
        self.db.execute("PRAGMA synchronous = NORMAL")

    def cursor(self, stream: Stream) -> int:
        row = self.db.execute("SELECT seq FROM cursors WHERE stream = ?", (stream,)).fetchone()
        return int(row[0]) if row else 0

    def first_since(self, stream: Stream, ms: int) -> int:
        """The sequence from which the stream's messages were stored at this time or later."""

        def is_since(seq: int) -> bool:
            following = "SELECT ms >= ? FROM messages WHERE stream = ? AND seq >= ? ORDER BY seq LIMIT 1"
            return all(since for (since,) in self.db.execute(following, (ms, stream, seq)))

        return bisect.bisect_left(range(self.cursor(stream) + 1), True, key=is_since)

    async def current(self, *wanted: Stream, within: int = _WORTH_THE_WAIT) -> None:
        """Catches up for a caller who is waiting. Raises Behind if more records than `within` are left to index."""
        if Stream.ARCHIVE in wanted:
            await streams.drain_archive(self._link)
        states = zip(wanted, await asyncio.gather(*map(self._admin.state, wanted)), strict=True)
        left = [min(state.messages, state.last_seq - self.cursor(stream)) for stream, state in states]
        if sum(left) > within:
            raise Behind(sum(left))
        if any(left):
            await self.catch_up(*wanted)

    async def catch_up(self, *wanted: Stream) -> None:
        """Returns once the index holds all that these streams hold now."""
        for stream in wanted:
            if stream is Stream.ARCHIVE:
                await streams.drain_archive(self._link)
            async with self._reading[stream]:
                async for page in streams.pages(self._link, stream, after=self.cursor(stream)):
                    with self.db:
                        self.takers[stream](page) if stream in self.takers else self._add(stream, page)
                        self.db.execute("REPLACE INTO cursors VALUES (?, ?)", (stream, page[-1].seq))

    def _add(self, stream: Stream, page: list[Record]) -> None:
        posts = [(record, message) for record in page if (message := admit(record.subject, record.data))]
        rows = [(stream, r.seq, r.ms, m.target, m.sender.id, r.subject, r.data) for r, m in posts]
        self.db.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)
        if stream is not Stream.ARCHIVE:
            self.db.executemany(
                "INSERT INTO channels VALUES (?, ?, 1, 0) ON CONFLICT DO UPDATE SET messages = messages + 1",
                [(row[3], stream) for row in rows],
            )
        for tables in self.derived:
            tables.add(stream, posts)

    async def forget_before(self, stream: Stream, seq: int) -> int:
        """Drops what the stream no longer holds, and says how many messages that was."""
        with self.db:
            for tables in self.derived:
                tables.forget_before(stream, seq)
        (first,) = self.db.execute("SELECT min(seq) FROM messages WHERE stream = ?", (stream,)).fetchone()
        count = 0
        for start in range(first or seq, seq, _SLICE):
            count += self._delete_before(stream, min(start + _SLICE, seq))
            await asyncio.sleep(_BREATH_SECONDS)
        return count

    def _delete_before(self, stream: Stream, seq: int) -> int:
        gone = "FROM messages INDEXED BY in_order WHERE stream = ? AND seq < ?"
        lost = f"SELECT count(*), max(seq), target {gone} GROUP BY target"
        with self.db:
            self.db.executemany(
                "UPDATE channels SET messages = messages - ?, rolled = ? WHERE name = ?",
                [] if stream is Stream.ARCHIVE else self.db.execute(lost, (stream, seq)).fetchall(),
            )
            return self.db.execute(f"DELETE {gone}", (stream, seq)).rowcount
