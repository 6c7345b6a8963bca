"""Full-text search over what a reader may read: one FTS5 table for each stream of the index."""

import functools
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cotal.features.search.contract import BREAK, SEARCH, Hit, Hits, SearchQuery, match_expression, with_breaks
from cotal.mesh.services import Service
from cotal.mesh.streams import Record
from cotal.registry.history import Scope
from cotal.registry.index import INDEXED
from cotal.registry.service import Registry
from cotal.wire import limits
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message
from cotal.wire.names import digest
from cotal.wire.subjects import Stream
from cotal.wire.text import one_line

_RANKED = 300  # matches are ranked among this many at a time, the newest first
_RANKED_CHARS = 4 * limits.MIB
_MARK = "\x01"
_BEFORE, _EXCERPT = 80, 300


class _Match(NamedTuple):
    stream: Stream
    seq: int
    ms: int
    marked: str  # the text, with _MARK before each term found


@functools.lru_cache(4096)
def _key(kind: str, value: str) -> str:
    """Makes an indexed word of a message's target or sender, so that FTS5 skips what a reader may not see."""
    return kind + digest(value, 32)


class WordIndex:
    """The full-text tables. A row's id is its message's sequence in the stream."""

    def create(self, db: sqlite3.Connection) -> None:
        self._db = db
        for stream in INDEXED:
            self._create(stream)

    def _create(self, stream: Stream) -> None:
        self._db.execute(
            f"CREATE VIRTUAL TABLE IF NOT EXISTS words_{stream} USING "
            "fts5(text, keys, ms UNINDEXED, tokenize = 'unicode61 remove_diacritics 2', columnsize = 0)"
        )

    def add(self, stream: Stream, posts: Sequence[tuple[Record, Message]]) -> None:
        self._db.executemany(
            f"INSERT INTO words_{stream} (rowid, text, keys, ms) VALUES (?, ?, ?, ?)",
            [
                (
                    record.seq,
                    with_breaks(message.text.replace(_MARK, " ").replace("\0", " ")),
                    f"{_key('t', message.target)} {_key('s', message.sender.id)}",
                    record.ms,
                )
                for record, message in posts
            ],
        )

    def forget_before(self, stream: Stream, seq: int) -> None:
        if self._db.execute(f"SELECT 1 FROM words_{stream} WHERE rowid >= ? LIMIT 1", (seq,)).fetchall():
            self._db.execute(f"DELETE FROM words_{stream} WHERE rowid < ?", (seq,))
        else:  # far quicker than deleting each row, and it leaves no word behind in the table's segments
            self._db.execute(f"DROP TABLE words_{stream}")
            self._create(stream)

    def newest(self, stream: Stream, expression: str, since: int, skip: int) -> Iterator[_Match]:
        rows = self._db.execute(
            f"SELECT rowid, ms, highlight(words_{stream}, 0, ?, '') FROM words_{stream}(?) "
            "ORDER BY rowid DESC LIMIT ? OFFSET ?",
            (_MARK, expression, _RANKED, skip),
        )
        room = _RANKED_CHARS
        for seq, ms, marked in rows:
            if ms < since or room < 0:
                break
            room -= len(marked)
            yield _Match(stream, seq, ms, marked.replace(BREAK, ""))
        rows.close()


def _ranked(matches: list[_Match]) -> list[_Match]:
    """Sorts by BM25's weight for repeats and length, then by age. FTS5's own rank would visit every match."""
    usual = sum(len(match.marked) for match in matches) / len(matches) if matches else 1

    def score(match: _Match) -> tuple[float, int, int]:
        found = match.marked.count(_MARK)
        return round(found / (found + 0.3 + 0.9 * len(match.marked) / usual), 1), match.ms, match.seq

    return sorted(matches, key=score, reverse=True)


def _excerpt(marked: str) -> str:
    start = max(marked.find(_MARK) - _BEFORE, 0) if len(marked) > _EXCERPT else 0
    return ("…" if start else "") + one_line(marked[start : start + 4 * _EXCERPT].replace(_MARK, ""), _EXCERPT)


def _keys(scope: Scope) -> str:
    named = (_key(kind, value) for kind, value in (("t", scope.target), ("s", scope.sender)) if value)
    return " AND ".join(named)


class SearchService(Service):
    def __init__(self, registry: Registry) -> None:
        self.handlers = {SEARCH: self.search}
        self._principals = registry.principals
        self._histories = registry.histories
        self._index = registry.index
        self._words = WordIndex()
        self._index.derived.append(self._words)

    async def search(self, caller: str, query: SearchQuery) -> Hits:
        reader, expression = self._principals.get(caller), f"text : ({match_expression(query.text)})"
        if query.channel and query.dms:
            raise CotalError("A search covers a channel or DMs: leave one out.")
        if query.sender:
            expression += f" AND keys : {_key('s', self._principals.named(query.sender).id)}"
        return await self._index.read(INDEXED, self._find, reader, query, expression)

    def _find(self, reader: Principal, query: SearchQuery, expression: str) -> Hits:
        scopes = [] if query.dms else self._histories.channel_scopes(reader, query.channel or ">")
        scopes += [] if query.channel else self._histories.mail_scopes(reader)
        groups: dict[tuple[Stream, int], list[str]] = defaultdict(list)
        for scope in scopes:
            if (since := max(scope.since, query.since or 0)) <= now_ms():
                groups[scope.stream, since].append(_keys(scope))
        searches: list[tuple[Stream, str, int]] = []
        for (stream, since), keys in groups.items():
            anywhere = not all(keys) or (stream is Stream.CHAT and len(keys) == self._channel_count())
            within = "" if anywhere else f" AND keys : ({' OR '.join(f'({key})' for key in keys)})"
            searches.append((stream, expression + within, since))
        start = max(0, query.skip)
        end = start + max(1, min(query.limit, limits.SEARCH_HITS))
        matches: list[_Match] = []
        for older in range(0, end + 1, _RANKED):
            found = [match for search in searches for match in self._words.newest(*search, older)]
            matches += _ranked(found)
            if not found or len(matches) > end:
                break
        return Hits(hits=tuple(map(self._hit, matches[start:end])), more=len(matches) > end)

    def _channel_count(self) -> int:
        return int(
            self._index.db.execute("SELECT count(*) FROM channels WHERE stream = ?", (Stream.CHAT,)).fetchone()[0]
        )

    def _hit(self, match: _Match) -> Hit:
        message = self._histories.message(match.stream, match.seq)
        to = self._principals.sender(message.to).name if message.to else message.target
        return Hit(
            id=message.id,
            seq=match.seq,
            ts=match.ms,
            sender=message.sender.name,
            to=f"#{to}" if message.channel else to,
            excerpt=_excerpt(match.marked),
            sender_id=message.sender.id,
            target=message.target,
        )


SERVICE = SearchService
