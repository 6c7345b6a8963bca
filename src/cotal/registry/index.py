"""A SQLite copy of the streams that hold history. It is rebuilt from them if it is missing or damaged.

The database belongs to one thread, so that no query holds up the daemon's event loop. Code that uses `Index.db` is a
plain function, which a coroutine passes to `Index.read` or `Index.run`.
"""

import asyncio
import bisect
import contextlib
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar, TypeVarTuple

from cotal.mesh import streams
from cotal.mesh.admin import Streams
from cotal.mesh.link import Link
from cotal.mesh.nursery import log
from cotal.mesh.streams import Record
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, admit
from cotal.wire.subjects import Stream

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

INDEXED = [Stream.CHAT, Stream.TRANSCRIPT, Stream.ARCHIVE]

_WORTH_THE_WAIT = 50_000  # records, which take several seconds to index
_SLICE = 20_000  # messages deleted at once, which holds up other queries for about a third of a second
_LAYOUT = 5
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


def _is_damage(error: sqlite3.Error) -> bool:
    """Tells a corrupt file from a full disk or a bad query, which have classes of their own."""
    return type(error) in (sqlite3.DatabaseError, sqlite3.IntegrityError)


class Rebuilding(CotalError):
    def __init__(self) -> None:
        super().__init__("The daemon is rebuilding its index of the history: try again shortly.", "unavailable")


class IndexBehindError(CotalError):
    def __init__(self, left: int) -> None:
        super().__init__(
            f"The daemon is indexing the history, with {left:,} records to go: try again shortly.", "unavailable"
        )
        self.left = left


class DerivedTables(Protocol):
    """Further tables, which gain rows in the same transaction as the messages, and lose them first."""

    def create(self, db: sqlite3.Connection) -> None:
        """Makes the tables unless they exist. It is called again, with a new connection, after damage."""

    def add(self, stream: Stream, posts: Sequence[tuple[Record, Message]]) -> None: ...

    def forget_before(self, stream: Stream, seq: int) -> None: ...


class Index:
    """The database and its thread. Add to `derived` and `takers`, then `open` it."""

    db: sqlite3.Connection

    def __init__(self, link: Link, admin: Streams, path: Path) -> None:
        self.derived: list[DerivedTables] = []
        self.takers: dict[Stream, Callable[[list[Record]], None]] = {}  # for streams that hold something else
        self.generation = 0  # it rises whenever the index starts again from nothing
        self.emptied = asyncio.Event()  # set at the same time, for whoever fills it
        self._link = link
        self._admin = admin
        self._path = path
        self._reading = {stream: asyncio.Lock() for stream in Stream}
        self._thread = ThreadPoolExecutor(1, "index")

    async def open(self) -> None:
        await self._submit(self._open)

    async def close(self) -> None:
        if hasattr(self, "db"):
            await self._submit(lambda: self.db.close())
        self._thread.shutdown()

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments, generation: int | None = None) -> T:
        """Calls `work` on the index's thread, as one transaction.

        Raises Rebuilding if it finds damage, or if the index has been emptied since `generation` or since this call.
        """
        expected = self.generation if generation is None else generation
        try:
            return await self._submit(lambda: self._transact(expected, lambda: work(*arguments)))
        except Rebuilding:
            self.emptied.set()
            raise

    async def read(
        self,
        wanted: Sequence[Stream],
        work: Callable[[*Arguments], T],
        *arguments: *Arguments,
        within: int = _WORTH_THE_WAIT,
    ) -> T:
        """Catches up with these streams for a caller who is waiting, and then runs `work`.

        Raises IndexBehindError if more records than `within` are left to index.
        """

        async def attempt() -> T:
            generation = self.generation
            await self._catch_up_within(wanted, within)
            return await self.run(work, *arguments, generation=generation)

        try:
            return await attempt()
        except Rebuilding:
            return await attempt()

    async def check_against_streams(self) -> None:
        """Empties the index if it is ahead of a stream. It would skip that stream's new messages, and roll them off."""
        with contextlib.suppress(Rebuilding):
            for stream in (*INDEXED, *self.takers):
                if await self.run(self.cursor, stream) > (await self._admin.state(stream)).last_seq:
                    await self._submit(lambda: self._start_afresh("it is ahead of the broker's store"))
                    self.emptied.set()

    async def _submit(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except sqlite3.OperationalError as error:  # such as a full disk
            raise CotalError(f"{self._path} cannot be used ({error}): see `cotal doctor`.", "unavailable") from error

    def _transact(self, generation: int, work: Callable[[], T]) -> T:
        if generation == self.generation:
            try:
                with self.db:
                    return work()
            except sqlite3.Error as error:
                if not _is_damage(error):
                    raise
                self._start_afresh(error)
        raise Rebuilding

    def _open(self) -> None:
        try:
            self._connect()
        except sqlite3.Error as error:
            if not _is_damage(error):
                raise
            self._start_afresh(error)

    def _connect(self) -> None:
        self.db = sqlite3.connect(self._path)
        if not self.db.execute("SELECT 1 FROM sqlite_master").fetchall():
            self.db.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)
        if self.db.execute("PRAGMA user_version").fetchone()[0] != _LAYOUT:
            raise sqlite3.DatabaseError("it has another layout")
        self.db.execute("PRAGMA synchronous = NORMAL")
        for tables in self.derived:
            tables.create(self.db)

    def _start_afresh(self, cause: object) -> None:
        log.warning("%s is being rebuilt: %s", self._path, cause)
        self.db.close()
        for file in self._path.parent.glob(f"{self._path.name}*"):
            file.unlink()
        self.generation += 1
        self._connect()

    def cursor(self, stream: Stream) -> int:
        row = self.db.execute("SELECT seq FROM cursors WHERE stream = ?", (stream,)).fetchone()
        return int(row[0]) if row else 0

    def oldest(self, stream: Stream) -> tuple[int, int] | None:
        """Returns the sequence and the time of the stream's oldest message."""
        rows = self.db.execute("SELECT seq, ms FROM messages WHERE stream = ? ORDER BY seq LIMIT 1", (stream,))
        return next(rows, None)

    def first_since(self, stream: Stream, ms: int) -> int:
        """Finds the sequence from which the stream's messages were stored at this time or later."""

        def is_since(seq: int) -> bool:
            following = "SELECT ms >= ? FROM messages WHERE stream = ? AND seq >= ? ORDER BY seq LIMIT 1"
            return all(since for (since,) in self.db.execute(following, (ms, stream, seq)))

        return bisect.bisect_left(range(self.cursor(stream) + 1), True, key=is_since)

    async def _catch_up_within(self, wanted: Sequence[Stream], within: int) -> None:
        if Stream.ARCHIVE in wanted:
            await streams.drain_archive(self._link)
        cursors = await self.run(lambda: [self.cursor(stream) for stream in wanted])
        states = await asyncio.gather(*map(self._admin.state, wanted))
        left = [min(state.messages, state.last_seq - cursor) for state, cursor in zip(states, cursors, strict=True)]
        if sum(left) > within:
            raise IndexBehindError(sum(left))
        if any(left):
            await self.catch_up(*wanted)

    async def catch_up(self, *wanted: Stream) -> None:
        """Returns once the index holds all that these streams hold now."""
        for stream in wanted:
            if stream is Stream.ARCHIVE:
                await streams.drain_archive(self._link)
            async with self._reading[stream]:
                generation = self.generation
                async for page in streams.pages(self._link, stream, after=await self.run(self.cursor, stream)):
                    await self.run(self._take, stream, page, generation=generation)

    def _take(self, stream: Stream, page: list[Record]) -> None:
        if stream in self.takers:
            self.takers[stream](page)
        else:
            self._add(stream, page)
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
        for tables in self.derived:
            await self.run(tables.forget_before, stream, seq)
        oldest = await self.run(self.oldest, stream)
        ends = [min(start + _SLICE, seq) for start in range(oldest[0] if oldest else seq, seq, _SLICE)]
        return sum([await self.run(self._delete_before, stream, end) for end in ends])

    def _delete_before(self, stream: Stream, seq: int) -> int:
        gone = "FROM messages INDEXED BY in_order WHERE stream = ? AND seq < ?"
        lost = f"SELECT count(*), max(seq), target {gone} GROUP BY target"
        self.db.executemany(
            "UPDATE channels SET messages = messages - ?, rolled = ? WHERE name = ?",
            [] if stream is Stream.ARCHIVE else self.db.execute(lost, (stream, seq)).fetchall(),
        )
        return self.db.execute(f"DELETE {gone}", (stream, seq)).rowcount
