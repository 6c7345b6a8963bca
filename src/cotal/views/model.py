"""The read model: tables of rows that announce their changes. It does no I/O, and no table outgrows the team."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, get_args

from msgspec.structs import replace

from cotal.features.approvals.contract import Approval
from cotal.features.receipts.contract import Receipt
from cotal.views import needs, rows
from cotal.views.needs import Need, NeedKind
from cotal.views.rows import (
    MeshStatus,
    Place,
    Post,
    PostReceipt,
    Row,
    RunView,
    TaskView,
    Teammate,
    Transcript,
    UsageView,
)
from cotal.wire import limits
from cotal.wire.registry import MessageThread

R = TypeVar("R", bound=Row)

# Gets the table's name, the row as it was and the row as it is. None stands for no row.
Listener = Callable[[str, Row | None, Row | None], None]

_URGENCY: tuple[NeedKind, ...] = get_args(NeedKind)
_STATUSES = ("waiting", "working", "idle", "offline")


class LiveTable(Generic[R]):
    """Rows by key. Past `most` of them, it drops the one that changed longest ago."""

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


class NeedTable(LiveTable[Need]):
    """Leaves out the rows that the operator has dismissed."""

    _dismissed: frozenset[str] = frozenset()

    def put(self, row: Need) -> None:
        self.drop(row.key) if row.dismissal in self._dismissed else super().put(row)

    def set_dismissed(self, digests: Iterable[str]) -> None:
        self._dismissed = frozenset(digests)
        self.replace(list(self))


class ReadModel:
    def __init__(self, connection: MeshStatus) -> None:
        self._listeners: list[Listener] = []
        self.tables: list[LiveTable[Any]] = []
        self.connections: LiveTable[MeshStatus] = self._table("connection")
        self.team: LiveTable[Teammate] = self._table("team")
        self.channels: LiveTable[Place] = self._table("channels", limits.VIEW_PLACES)
        self.threads: LiveTable[Place] = self._table("threads", limits.VIEW_PLACES)
        self.posts: LiveTable[Post] = self._table("posts", limits.VIEW_POSTS)
        self.deliveries: LiveTable[PostReceipt] = self._table("deliveries", 2 * limits.VIEW_POSTS)
        self.transcripts: LiveTable[Transcript] = self._table("transcripts", limits.VIEW_PLACES)
        self.runs: LiveTable[RunView] = self._table("runs", limits.RUNS_PER_MANAGER)
        self.tasks: LiveTable[TaskView] = self._table("tasks")  # the open ones
        self.usage: LiveTable[UsageView] = self._table("usage")  # today's, by agent
        self.needs = NeedTable("needs", self._listeners)
        self.tables.append(self.needs)
        self.connections.put(connection)

    def _table(self, name: str, most: int | None = None) -> LiveTable[Any]:
        self.tables.append(LiveTable(name, self._listeners, most))
        return self.tables[-1]

    @property
    def connection(self) -> MeshStatus:
        return next(iter(self.connections))

    @contextlib.contextmanager
    def listening(self, listener: Listener, *, replay: bool = False) -> Iterator[None]:
        """Tells a listener of each change. With `replay`, it first hears of each present row as if it were new."""
        for table in self.tables if replay else ():
            for row in table:
                listener(table.name, None, row)
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def update_connection(self, **changes: Any) -> None:
        self.connections.put(replace(self.connection, **changes))

    def set_teammate(self, key: str, who: Teammate | None, approvals: Sequence[Approval] = ()) -> None:
        self.team.put(who) if who else self.team.drop(key)
        asked = [needs.of_approval(who, approval) for approval in approvals] if who and who.health == "blocked" else []
        self.needs.replace(asked, f"approval {key} ")
        need = needs.of_teammate(who) if who and not asked else None
        self.needs.put(need) if need else self.needs.drop(f"agent {key}")

    def add_post(self, post: Post) -> None:
        if self.posts.get(post.key):
            return
        self.posts.put(post)
        if post.kind == "channel":
            place = self.channels.get(post.place) or Place(key=post.place, title=post.to, write_to=post.to)
            self.channels.put(replace(place, messages=place.messages + 1, ts=post.ts))
        elif post.kind != "run":
            place = self.threads.get(post.place) or self._thread(post.place, post.sender, post.to)
            self.threads.put(replace(place, about=rows.line(post.text, 100), messages=place.messages + 1, ts=post.ts))

    def set_threads(self, listed: Iterable[MessageThread]) -> None:
        """Joins the two directions of each thread. They are listed oldest first."""
        places: dict[str, Place] = {}
        for one in listed:
            key = rows.thread_key(one.sender.id, one.target)
            place = places.pop(key, None) or self._thread(key, one.sender.name, one.to)
            places[key] = replace(place, about=one.gist, messages=place.messages + one.messages, ts=one.ts)
        self.threads.replace(list(places.values())[-limits.VIEW_PLACES :])

    def _thread(self, key: str, sender: str, to: str) -> Place:
        me, to_role = self.connection.me, to.startswith("@")
        title = f"{sender} → {to}" if to_role else " ↔ ".join(sorted((sender, to)))
        return Place(key=key, title=title, write_to=sender if to == me else to if sender == me or to_role else "")

    def receipts_of(self, post: Post) -> list[Receipt]:
        keys = [f"{post.id} {name}" for name in post.mentions] if post.kind == "channel" else [post.id]
        return [row.receipt for row in map(self.deliveries.get, keys) if row and row.sender == post.sender]

    def roster(self) -> list[Teammate]:
        """Sorts the team. Working and idle agents are listed together, so that rows do not jump at every turn."""
        return sorted(self.team, key=lambda who: (who.status == "offline", who.cause is None, who.name.casefold()))

    def urgent_first(self) -> list[Need]:
        return sorted(self.needs, key=lambda need: (_URGENCY.index(need.kind), need.since))

    def counts(self) -> dict[str, int]:
        counts = dict.fromkeys(_STATUSES, 0)
        for who in self.team:
            counts[who.status] += 1
        return counts
