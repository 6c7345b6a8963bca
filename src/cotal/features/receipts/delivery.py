"""Tells a sender, or the operator, what became of directed mail and why it has got no further."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from cotal.features.receipts.contract import Receipt, ReceiptQuery, Receipts, State, Stuck, StuckMail, StuckQuery
from cotal.features.receipts.ledger import DirectedMail, MailLedger, UnreadGroup
from cotal.mesh import streams
from cotal.mesh.client import Client
from cotal.mesh.directory import member
from cotal.registry.index import Index
from cotal.registry.principals import Principals
from cotal.wire import limits
from cotal.wire.authority import is_operator, may_read_closing_words
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.health import Health, health, role_health
from cotal.wire.names import check_role, quote
from cotal.wire.policy import Policy
from cotal.wire.subjects import Stream, Subjects

T = TypeVar("T")

GONE = "its reader has left the mesh for good"
# Marks first: whatever a reader sent before it wrote one is then indexed too.
_READ = (Stream.RECEIPT, Stream.ARCHIVE, Stream.CHAT)
_NOT_READ = {"progressing": "in a turn, with no tool call since", "alive": "online, but has not read its mail"}


class DeliveryStatus(NamedTuple):
    state: State
    since: int
    reader: str | None = None  # an id
    cause: str | None = None
    words: str | None = None


def queue_of(subjects: Subjects, target: str, sender: str, channel: str | None) -> tuple[Stream, str]:
    """Says where a sender's mail waits for a reader or a @role."""
    if channel:
        return Stream.MENTION, subjects.mention(target, sender, channel)
    if target.startswith("@"):
        return Stream.ROLE, subjects.role(target[1:], sender)
    return Stream.DM, subjects.dm(target, sender)


class HealthCache:
    """Readers' health, each looked up once."""

    def __init__(self, client: Client, principals: Principals) -> None:
        self._directory = client.directory
        self._principals = principals
        self._known: dict[str, Health] = {}

    async def of(self, target: str) -> Health:
        if target not in self._known:
            self._known[target] = await (self._of_role(target[1:]) if target.startswith("@") else self._of_one(target))
        return self._known[target]

    async def _of_one(self, principal: str) -> Health:
        entry = self._principals.by_id.get(principal)
        if entry is None or entry.retired:
            return Health("offline", None, "left the mesh for good")
        return health(member(entry, await self._directory.presence(principal)))

    async def _of_role(self, role: str) -> Health:
        holders = [entry for entry in self._principals.by_name.values() if entry.role == role]
        presences = await asyncio.gather(*(self._directory.presence(entry.id) for entry in holders))
        return role_health(list(map(member, holders, presences)))

    async def why_unread(self, target: str) -> str:
        found = await self.of(target)
        return found.cause or ("no holder has been free" if target.startswith("@") else _NOT_READ[found.state])


class DeliveryReports:
    def __init__(self, client: Client, principals: Principals, index: Index, ledger: MailLedger) -> None:
        self.policy = Policy()
        self._client = client
        self._principals = principals
        self._index = index
        self._ledger = ledger

    async def set_policy(self, _: str, policy: Policy) -> None:
        if policy != self.policy:
            await self._client.directory.set_policy(policy)
            self.policy = policy

    async def read(self, work: Callable[[], T]) -> T:
        """Runs `work` on an index that holds all mail and marks so far, for a caller who is waiting."""
        return await self._index.read(_READ, work)

    def name(self, target: str) -> str:
        return target if target.startswith("@") else self._principals.sender(target).name

    def statuses(self, where: str, values: Sequence[object] = ()) -> list[tuple[DirectedMail, DeliveryStatus]]:
        """Finds mail, and what became of it. It runs on the index's thread."""
        return [(item, self._status(item)) for item in self._ledger.items(where, values)]

    def _status(self, item: DirectedMail) -> DeliveryStatus:
        marks = self._ledger.marks(item)
        if answered := marks.get("answered") or marks.get("concluded"):
            return DeliveryStatus("answered", answered.ms, answered.reader)
        if shown := marks.get("shown"):
            over = marks.get("unanswered")
            return DeliveryStatus("shown", shown.ms, shown.reader, over and over.cause, (over and over.words) or None)
        if dropped := marks.get("undeliverable"):
            return DeliveryStatus("undeliverable", dropped.ms, cause=dropped.cause)
        if not item.reaches:
            return DeliveryStatus("undeliverable", item.ms, cause=f"does not read #{item.channel}")
        if "expired" in marks or (item.expires and item.expires <= now_ms()):
            return DeliveryStatus("expired", item.expires or item.ms, cause="not read in time")
        reader = self._principals.by_id.get(item.target)
        if not item.target.startswith("@") and (reader is None or reader.retired):
            return DeliveryStatus("undeliverable", item.ms, cause=GONE)
        return DeliveryStatus("stored", item.ms)

    def closing_words(self, status: DeliveryStatus, reader: Principal) -> str | None:
        """Gives the words that ended the turn which read a message, if `reader` may see them."""
        return status.words if may_read_closing_words(reader, self._principals.by_id.get(status.reader or "")) else None

    async def _was_taken(self, item: DirectedMail) -> bool:
        """Tells whether a message has left its queue. A reader that is killed just after reading leaves no mark."""
        link = self._client.link
        return await streams.last(link, *queue_of(link.subjects, item.target, item.sender, item.channel)) is None

    def _filters(self, caller: Principal, sender: str | None, to: str | None) -> dict[str, str]:
        filters = {} if is_operator(caller) else {"sender = ?": caller.id}
        if sender:
            filters["sender IS ?"] = self._principals.named(sender).id
        if to:
            filters["target = ?"] = f"@{check_role(to[1:])}" if to.startswith("@") else self._principals.named(to).id
        return filters

    async def receipts(self, caller_id: str, query: ReceiptQuery) -> Receipts:
        caller = self._principals.get(caller_id)
        filters = self._filters(caller, query.sender, query.to) | ({"id = ?": query.id} if query.id else {})
        where = f"{' AND '.join(filters) or 1} ORDER BY row DESC LIMIT ?"
        values = [*filters.values(), max(1, min(query.limit, limits.HISTORY_PAGE))]
        found = await self.read(lambda: self.statuses(where, values))
        if query.id and not found:  # the same words whether or not it is someone else's
            raise CotalError(
                f"There is no receipt for {quote(query.id)}: give the id of a DM, role request or mention "
                f"{'in this space' if is_operator(caller) else 'that you sent'}.",
                "not-found",
            )
        healths = HealthCache(self._client, self._principals)
        found.sort(key=lambda pair: (pair[0].ms, pair[0].row))
        return Receipts(receipts=tuple([await self._receipt(caller, item, status, healths) for item, status in found]))

    async def _receipt(
        self, caller: Principal, item: DirectedMail, status: DeliveryStatus, healths: HealthCache
    ) -> Receipt:
        to_role = item.target.startswith("@")
        if status.state == "stored":
            overdue = now_ms() - item.ms >= self.policy.stuck_ms
            if overdue and await self._was_taken(item):
                status = DeliveryStatus("shown", item.ms)
            else:
                cause = await healths.why_unread(item.target) if overdue else (await healths.of(item.target)).cause
                status = status._replace(cause=cause)
        elif status.state == "shown" and not status.cause and status.reader and item.watched:
            status = status._replace(cause=(await healths.of(status.reader)).cause)
        return Receipt(
            id=item.id,
            sender=self.name(item.sender),
            to=self.name(item.target),
            kind="mention" if item.channel else "anycast" if to_role else "dm",
            state=status.state,
            sent=item.ms,
            since=status.since,
            gist=item.gist,
            awaited=bool(item.watched) and status.state in ("stored", "shown"),
            reader=self.name(status.reader) if to_role and status.reader else None,
            cause=status.cause,
            closing_words=self.closing_words(status, caller),
        )

    def _unread(self, where: str, values: Sequence[object], now: int) -> list[tuple[UnreadGroup, DeliveryStatus]]:
        self._ledger.settle(where, values)
        return [(group, self._status(group.oldest)) for group in self._ledger.unread(where, values, now)]

    async def stuck(self, caller_id: str, query: StuckQuery) -> StuckMail:
        filters = self._filters(self._principals.get(caller_id), None, query.to)
        where, values = " AND ".join(filters) or "1", list(filters.values())
        groups = await self.read(lambda: self._unread(where, values, now_ms()))
        now, stuck_ms, healths = now_ms(), self.policy.stuck_ms, HealthCache(self._client, self._principals)
        found, again = list[Stuck](), list[int]()
        for (item, count, newest, wakes, expires), status in groups:
            cause = status.cause
            if status.state == "stored":
                wait = item.ms + stuck_ms - now
                again += [expires - now] if expires else []
                if not wakes or (wait <= 0 and await self._was_taken(item)):
                    continue
                again.append(wait if wait > 0 else stuck_ms // 4)
                cause = None if wait > 0 else await healths.why_unread(item.target)
            elif query.lost_since is None or newest < query.lost_since:
                continue
            if cause and status.state in ("stored", "expired", "undeliverable"):
                sender, to = self.name(item.sender), self.name(item.target)
                found.append(
                    Stuck(sender=sender, to=to, state=status.state, count=count, id=item.id, sent=item.ms, cause=cause)
                )
        found.sort(key=lambda stuck: stuck.sent)
        return StuckMail(stuck=tuple(found[-limits.HISTORY_PAGE :]), again=min(again, default=None))
