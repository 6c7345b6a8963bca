"""The read model: tables of rows that announce their changes. It does no I/O, and no table outgrows the team."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar, get_args

from msgspec.structs import replace

from cotal.views import rows
from cotal.views.rows import MeshStatus, Need, NeedKind, Place, Post, PostReceipt, Row, RunView, Teammate, Transcript
from cotal.wire import limits

R = TypeVar("R", bound=Row)

# Gets the table's name, the row as it was and the row as it is. None stands for no row.
Listener = Callable[[str, Row | None, Row | None], None]

_URGENCY: tuple[NeedKind, ...] = get_args(NeedKind)
_STATUSES = ("waiting", "working", "idle", "offline")


class Table(Generic[R]):
    """Past `most` rows, it drops the one that changed longest ago."""

    def __init__(self, name: str, listeners: list[Listener], most: int | None = None) -> None:
        self.name = name
        self._listeners = listeners
        self._most = most
        self._rows: dict[str, R] = {}

    def __iter__(self) -> Iterator[R]:
        return iter(self._rows.values())

    def __len__(self) -> int:
        return len(self._rows)

    def get(self, key: str | None) -> R | None:
        return self._rows.get(key or "")

    def put(self, row: R) -> None:
        before = self._rows.get(row.key)
        if row != before:
            self._rows.pop(row.key, None)
            self._rows[row.key] = row
            self._announce(before, row)
            if self._most and len(self._rows) > self._most:
                self.drop(next(iter(self._rows)))

    def drop(self, key: str) -> None:
        if before := self._rows.pop(key, None):
            self._announce(before, None)

    def replace(self, new: Iterable[R], prefix: str = "") -> None:
        """Makes these the only rows whose keys start with `prefix`."""
        wanted = {row.key: row for row in new}
        for key in [key for key in self._rows if key.startswith(prefix) and key not in wanted]:
            self.drop(key)
        for row in wanted.values():
            self.put(row)

    def _announce(self, before: R | None, after: R | None) -> None:
        for listener in self._listeners:
            listener(self.name, before, after)


class ReadModel:
    def __init__(self, connection: MeshStatus) -> None:
        self._listeners: list[Listener] = []
        self.tables: list[Table[Any]] = []
        self.connections: Table[MeshStatus] = self._table("connection")
        self.team: Table[Teammate] = self._table("team")
        self.channels: Table[Place] = self._table("channels", limits.VIEW_PLACES)
        self.threads: Table[Place] = self._table("threads", limits.VIEW_PLACES)
        self.posts: Table[Post] = self._table("posts", limits.VIEW_POSTS)
        self.deliveries: Table[PostReceipt] = self._table("deliveries", 2 * limits.VIEW_POSTS)
        self.transcripts: Table[Transcript] = self._table("transcripts", limits.VIEW_PLACES)
        self.runs: Table[RunView] = self._table("runs", limits.RUNS_PER_MANAGER)
        self.needs: Table[Need] = self._table("needs")
        self.connections.put(connection)

    def _table(self, name: str, most: int | None = None) -> Table[Any]:
        self.tables.append(Table(name, self._listeners, most))
        return self.tables[-1]

    @property
    def connection(self) -> MeshStatus:
        return next(iter(self.connections))

    @contextlib.contextmanager
    def listening(self, listener: Listener, *, replay: bool = False) -> Iterator[None]:
        """With `replay`, the listener first hears of each present row as if it were new."""
        for table in self.tables if replay else ():
            for row in table:
                listener(table.name, None, row)
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def set_teammate(self, key: str, who: Teammate | None) -> None:
        self.team.put(who) if who else self.team.drop(key)
        need = rows.need_of_teammate(who) if who else None
        self.needs.put(need) if need else self.needs.drop(f"agent {key}")

    def add_post(self, post: Post) -> None:
        if self.posts.get(post.key):
            return
        self.posts.put(post)
        if post.kind == "run":
            return
        if post.kind == "channel":
            table, place = self.channels, Place(key=post.place, title=post.to, write_to=post.to)
        else:
            table, place = self.threads, self._thread(post)
        place = table.get(post.place) or place
        about = place.about if post.kind == "channel" else rows.line(post.text, 100)
        table.put(replace(place, about=about, messages=place.messages + 1, ts=post.ts))

    def _thread(self, post: Post) -> Place:
        title = f"{post.sender} → {post.to}" if post.kind == "anycast" else " ↔ ".join(sorted((post.sender, post.to)))
        me = self.connection.me
        write_to = post.sender if post.to == me else post.to if post.sender == me or post.kind == "anycast" else ""
        return Place(key=post.place, title=title, write_to=write_to)

    def roster(self) -> list[Teammate]:
        """Working and idle agents are listed together, so that rows do not jump at every turn."""
        return sorted(self.team, key=lambda who: (who.status == "offline", who.cause is None, who.name.casefold()))

    def urgent_first(self) -> list[Need]:
        return sorted(self.needs, key=lambda need: (_URGENCY.index(need.kind), need.since))

    def counts(self) -> dict[str, int]:
        counts = dict.fromkeys(_STATUSES, 0)
        for who in self.team:
            counts[who.status] += 1
        return counts
