"""Reads the directory and presence straight from the broker, so that names resolve without the daemon."""

import asyncio
import time
from typing import TypeVar

import msgspec

from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.mesh.streams import Record
from cotal.wire.cards import ChannelCard
from cotal.wire.directory import Member, Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, Sender
from cotal.wire.names import did_you_mean, is_id, name_key, quote
from cotal.wire.policy import Policy
from cotal.wire.presence import Presence
from cotal.wire.subjects import ANY, Stream, last_id

T = TypeVar("T")

# Stored in place of a record to remove it. If the record were purged, a crash would bring back the one before it.
REMOVED = b"null"

_SENDER_SECONDS = 60
_MOMENT_SECONDS = 0.1  # a burst of sends to one reader shares one look-up
_REMEMBERED = 2_000
_WATCHED = 256


def presence_of(record: Record) -> Presence | None:
    """Decodes a presence and dates it by the broker, so that a peer with a wrong clock is not taken for gone."""
    try:
        said = msgspec.structs.replace(msgspec.json.decode(record.data, type=Presence), ts=record.ms)
    except (ValueError, RecursionError):
        return None
    times = (said.status_since, said.active_at, said.fault_since, said.held_since, said.unread_since)
    if any(ms and ms.bit_length() > 63 for ms in times):  # its age could overflow in whoever reads it
        return None
    return said


def member(entry: Principal, presence: Presence | None) -> Member:
    return Member.at(now_ms(), entry, presence)


def _remember(cache: dict[str, tuple[float, T]], key: str, value: T) -> T:
    if len(cache) >= _REMEMBERED:
        cache.clear()
    cache[key] = (time.monotonic(), value)
    return value


class Directory:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._subjects = link.subjects
        self._senders: dict[str, tuple[float, Sender]] = {}
        self._presences: dict[str, tuple[float, Presence | None]] = {}
        self._addressees: dict[str, Principal] = {}
        self._watched: set[str] = set()
        link.on_change.append(self._forget_addressees)

    async def _read(self, subject: str, kind: type[T]) -> T | None:
        record = await streams.last(self._link, Stream.DIRECTORY, subject)
        return msgspec.json.decode(record.data, type=kind) if record and record.data != REMOVED else None

    async def _scan(self, stream: Stream, subject: str) -> list[Record]:
        latest = {r.subject: r async for page in streams.pages(self._link, stream, subject) for r in page}
        return list(latest.values())

    async def by_id(self, principal: str) -> Principal | None:
        return await self._read(self._subjects.by_id(principal), Principal) if is_id(principal) else None

    async def me(self, *, just_changed: bool = False) -> Principal:
        """Returns our own entry. With `just_changed` it asks the leader, since a cluster's replicas may lag."""
        if just_changed:
            data = await streams.last_from_leader(self._link, Stream.DIRECTORY, self._subjects.by_id(self._link.id))
            entry = msgspec.json.decode(data, type=Principal) if data else None
        else:
            entry = await self.by_id(self._link.id)
        if entry is None or entry.retired:
            raise CotalError("This mesh does not know that credential: start the agent again.", "unauthenticated")
        return entry

    async def by_name(self, name: str) -> Principal | None:
        """Finds a current principal by id, or else by name, ignoring case. So no name can pose as another's id."""
        entry = await self.by_id(name)
        if entry is None and (listed := await self._read(self._subjects.by_name(name_key(name)), Principal)):
            entry = await self.by_id(listed.id)  # a listing can outlast its principal
        return None if entry is None or entry.retired else entry

    async def entries(self, *, retired: bool = False) -> list[Principal]:
        subject = self._subjects.by_id(ANY) if retired else self._subjects.by_name("*")
        return [
            msgspec.json.decode(record.data, type=Principal) for record in await self._scan(Stream.DIRECTORY, subject)
        ]

    async def presence(self, principal: str) -> Presence | None:
        record = await streams.last(self._link, Stream.PRESENCE, self._subjects.presence(principal))
        return presence_of(record) if record else None

    async def members(self) -> list[Member]:
        """Lists everyone with a name, present or not."""
        entries, records = await asyncio.gather(
            self.entries(), self._scan(Stream.PRESENCE, self._subjects.presence(ANY))
        )
        presences = {last_id(record.subject): presence_of(record) for record in records}
        return [member(entry, presences.get(entry.id)) for entry in sorted(entries, key=lambda e: e.name.casefold())]

    async def roster(self) -> list[Member]:
        """Lists the peers that have joined at some time, with those now present first."""
        joined = [row for row in await self.members() if row.presence and row.entry.has_mailbox]
        return sorted(joined, key=lambda row: row.status == "offline")

    async def holders(self, role: str) -> list[Member]:
        """Lists everyone with this role, present or not."""
        records = await self._scan(Stream.DIRECTORY, self._subjects.by_role(role, ANY))
        entries = [msgspec.json.decode(record.data, type=Principal) for record in records]
        return list(map(member, entries, await asyncio.gather(*(self.presence(entry.id) for entry in entries))))

    async def addressee(self, name: str) -> Principal:
        """Finds who gets mail under this name or id. An unknown name is refused with the closest known ones.

        An answer is kept for as long as the feed shows no change to that entry, which saves a send one round trip.
        """
        if entry := self._addressees.get(name):
            return entry
        kept = self._addressees
        entry = await self.by_name(name)
        if entry is None or not entry.has_mailbox:
            peers, role = [other for other in await self.entries() if other.has_mailbox], name.removeprefix("@")
            hint = did_you_mean(name, [peer.name for peer in peers])
            if holders := [peer.name for peer in peers if peer.role == role]:
                hint = f" It is a role: send @{role} a request, or name a holder, such as {holders[0]}."
            raise CotalError(
                f"No peer is named {quote(name)}, so nothing was sent.{hint or ' See the roster.'}", "not-found"
            )
        if entry.id in self._watched:
            kept[name] = entry  # in a table that has been thrown away, if a change came meanwhile
        elif len(self._watched) < _WATCHED:
            await self._link.subscribe(self._subjects.changes_to(entry.id), self._on_change)
            self._watched.add(entry.id)
        return entry

    async def _on_change(self, _: object) -> None:
        self._forget_addressees()

    def _forget_addressees(self) -> None:
        self._addressees = {}

    def just_seen(self, entry: Principal) -> Presence | None:
        when, presence = self._presences.get(entry.id, (0.0, None))
        fresh = presence and presence.status != "offline" and time.monotonic() - when <= _MOMENT_SECONDS
        return presence if fresh else None

    async def status(self, entry: Principal) -> Member:
        presence = self.just_seen(entry) or _remember(self._presences, entry.id, await self.presence(entry.id))
        return member(entry, presence)

    async def reader(self, name: str) -> Member:
        return await self.status(await self.addressee(name))

    async def attributed(self, message: Message) -> Message:
        """Returns the message under the name and role that the directory gives its sender, whatever it claims."""
        claimed = message.sender
        when, sender = self._senders.get(claimed.id, (0.0, None))
        if sender != claimed or time.monotonic() - when > _SENDER_SECONDS:
            entry = await self.by_id(claimed.id)
            sender = _remember(self._senders, claimed.id, entry.sender if entry else Sender(claimed.id, claimed.id))
        return message if sender == claimed else msgspec.structs.replace(message, sender=sender)

    async def card(self, channel: str) -> ChannelCard | None:
        return await self._read(self._subjects.card(channel), ChannelCard)

    async def default_card(self) -> ChannelCard:
        return await self._read(self._subjects.default_card(), ChannelCard) or ChannelCard()

    async def policy(self) -> Policy:
        return await self._read(self._subjects.policy(), Policy) or Policy()

    async def set_policy(self, policy: Policy) -> None:
        """Stores the policy. Only the registry may."""
        await streams.store(self._link, self._subjects.policy(), msgspec.json.encode(policy))

    async def cards(self) -> dict[str, ChannelCard]:
        prefix = self._subjects.card("")
        return {
            record.subject.removeprefix(prefix): msgspec.json.decode(record.data, type=ChannelCard)
            for record in await self._scan(Stream.DIRECTORY, self._subjects.card(">"))
            if record.data != REMOVED
        }
