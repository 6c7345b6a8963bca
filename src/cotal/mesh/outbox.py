"""Sending: DMs, role requests and channel posts. Each returns once the message is on the broker's disk."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from cotal.mesh import streams
from cotal.mesh.client import Client
from cotal.mesh.link import OUTAGE_SECONDS, NoResponders
from cotal.mesh.nursery import all_of, log
from cotal.wire import answers, limits, registry
from cotal.wire.authority import is_observer
from cotal.wire.channels import allows, check_channel, is_transcript, transcript_channel
from cotal.wire.commands import Nothing
from cotal.wire.directory import Member, Principal
from cotal.wire.durations import now_ms, time_since
from cotal.wire.errors import CotalError
from cotal.wire.health import health
from cotal.wire.messages import Draft, Message, Part, Sent, admit, encode, new_id
from cotal.wire.names import check_role, did_you_mean, digest

_ARCHIVE_RETRY_SECONDS = 0.25


def _sent(message: Message, stored: streams.StoreAck, line: str, notes: Sequence[str] = ()) -> Sent:
    duplicate = " duplicate publication." if stored.duplicate else ""
    return Sent(message.id, stored.seq, "\n".join([line + duplicate, *notes]), message.reply_to)


class Outbox:
    def __init__(
        self,
        client: Client,
        me: Principal,
        *,
        hops: Callable[[], int] = lambda: 0,
        on_stored: Callable[[Message], None] = lambda message: None,
    ) -> None:
        """Makes the outbox of `me`. `hops` gives the count for loop control that the next message carries."""
        self._client = client
        self._link = client.link
        self._subjects = client.link.subjects
        self._known_channels: set[str] = set()
        self.me = me
        self._hops = hops
        self._on_stored = on_stored

    def _message(self, draft: Draft) -> Message:
        """Makes a draft's message, without its address."""
        if is_observer(self.me):
            raise CotalError("An observer's credential can only read: use an agent's.", "permission-denied")
        if not draft.text.strip():
            raise CotalError("The message is empty: give some text.")
        id = new_id() if draft.id is None else draft.id
        is_request = draft.kind == "anycast" if draft.wants_reply is None else draft.wants_reply
        return Message(
            id=id,
            ts=now_ms(),
            space=self._link.login.space,
            sender=self.me.sender,
            parts=draft.parts or (Part("text", draft.text),),
            reply_to=draft.reply_to,
            context_id=draft.context_id or (id if is_request else None),  # a request opens a conversation of its own
            wake=draft.wake,
            wants_reply=is_request,
            expires_at=draft.expires_at,
            hops=self._hops() if draft.hops is None else draft.hops,
        )

    async def _store(self, subject: str, message: Message) -> streams.StoreAck:
        if admit(subject, data := encode(message)) is None:
            raise CotalError(
                "Nothing was sent, because its reader would discard it: give each field its own type, "
                f"and name the message that it answers by its id, of at most {limits.NAME_CHARS} characters."
            )
        # The broker drops a repeated key whatever its subject, and a program may use one id for several readers.
        key = {"Nats-Msg-Id": digest(f"{subject} {message.id}", 32)}
        stored = await streams.store(self._link, subject, data, key)
        clustered = len(self._link.login.servers) > 1
        if not message.channel and (clustered or message.wants_reply or message.reply_to):
            copying = self._link.nursery.start(self._archive(self._subjects.archived(subject), data, key))
            if clustered:  # so that a command outlasts an election
                await asyncio.wait([copying], timeout=OUTAGE_SECONDS)
        return stored

    async def _archive(self, subject: str, data: bytes, key: dict[str, str]) -> None:
        """Makes sure of the archive's copy, under the same key as the broker's own, and goes on until there is room.

        A cluster loses its own copy at any election, and a lone broker when it is killed or its disk fills. That
        would strand a task, since the board reads requests and replies in the archive.
        """
        while True:
            try:
                await streams.store(self._link, subject, data, key)
                return
            except NoResponders as error:  # the message is stored, so its sender must not repeat it
                log.warning("A message may be missing from history: %s", error)
                return
            except CotalError:
                await asyncio.sleep(_ARCHIVE_RETRY_SECONDS)

    async def _send(self, subject: str, message: Message) -> streams.StoreAck:
        stored = await self._store(subject, message)
        self._on_stored(message)
        return stored

    async def send(
        self, draft: Draft, waiting: Sequence[answers.OpenMessage] = (), reader: Principal | None = None
    ) -> Sent:
        """Sends a draft of any kind.

        `waiting` are the messages that its writer has not answered. `reader` is a DM's, if it has been found already.
        """
        if draft.kind == "channel":
            return await self._post(draft)
        if draft.kind == "anycast":
            return await self._anycast(draft)
        reader = reader or await self._client.directory.addressee(draft.to)
        reply_to, context_id = answers.link(draft, reader.id, waiting)
        message = self._message(replace(draft, reply_to=reply_to, context_id=draft.context_id or context_id))
        if request := next((theirs for theirs in waiting if theirs.request and theirs.id == reply_to), None):
            work = (draft.work.part,) if draft.work and not draft.parts else ()
            interim = answers.interim(draft, request)
            message = replace(message, interim=interim, work=draft.work, parts=message.parts + work)
        return await self._dm(reader, replace(message, to=reader.id))

    async def dm(self, reader: Principal, text: str, *, wake: bool = True, id: str | None = None) -> Sent:
        """Sends a plain DM, as a service does. A repeat under the same `id` is stored once."""
        return await self.send(Draft("dm", reader.id, text, wake=wake, id=id), reader=reader)

    async def post(self, channel: str, text: str) -> Sent:
        return await self.send(Draft("channel", channel, text))

    async def forward(self, message: Message) -> None:
        """Stores a DM or role request in its sender's name, which only the registry's credential can."""
        sender, subjects = message.sender.id, self._subjects
        subject = subjects.dm(message.to, sender) if message.to else subjects.role(message.to_service or "", sender)
        await self._store(subject, replace(message, space=self._link.login.space))

    async def _dm(self, reader: Principal, message: Message) -> Sent:
        known = self._client.directory.just_seen(reader)
        asking = None if known else self._link.nursery.start(self._status_meanwhile(reader))
        stored = await self._send(self._subjects.dm(reader.id, self.me.id), message)
        status, notes, row = await (asking or self._status(reader))
        doubt = f"recipient {status} at send; delivery not confirmed"
        line = f"DM stored as seq {stored.seq} for {reader.name} ({doubt})."
        return replace(_sent(message, stored, line, notes), next_step="" if notes else _next_step(message, row))

    async def _status_meanwhile(self, reader: Principal) -> tuple[str, list[str], Member | None]:
        """Lets the message leave first, and asks while the broker stores it."""
        await asyncio.sleep(0)
        return await self._status(reader)

    async def _status(self, reader: Principal) -> tuple[str, list[str], Member | None]:
        """Returns a reader's status in words, any warnings for its sender, and its row of the roster."""
        if reader.retired:
            gone = f"{reader.name} has left for good, so only the space's history has this."
            return "had no roster row", [gone], None
        try:
            row = await self._client.directory.status(reader)
        except CotalError:
            return "was of unknown status", [], None
        return f"was {row.status}" if row.presence else "had no roster row", _reader_warning(row), row

    async def _anycast(self, draft: Draft) -> Sent:
        role = check_role(draft.to.removeprefix("@"))
        message = replace(self._message(draft), to_service=role)
        notes = []
        try:
            holders = await self._client.directory.holders(role)
            online = f"{sum(holder.status != 'offline' for holder in holders)} holders online at send"  # also for 1
            if not holders:
                roles = [entry.role for entry in await self._client.directory.entries() if entry.role]
                notes.append(
                    f"Nobody has that role, so the request waits until someone does.{did_you_mean(role, roles)}"
                )
        except CotalError:
            online = "holders unknown at send: the presence view was not current"
        stored = await self._send(self._subjects.role(role, self.me.id), message)
        line = f"Request stored as seq {stored.seq} on the @{role} queue ({online}; delivery not confirmed)."
        return _sent(message, stored, line, notes)

    async def _post(self, draft: Draft) -> Sent:
        """Posts to a channel. An unknown name among the mentions stops the whole post."""
        if not (channel := draft.to or self.me.default_channel):
            raise CotalError("You have no default channel: pass `channel`, or join one that you may post to.")
        self._check_may_post(channel := check_channel(channel.removeprefix("#")))
        if len(draft.mentions) > limits.MENTIONS:
            raise CotalError(f"A post can mention at most {limits.MENTIONS} peers: name fewer.", "resource-exhausted")
        found = [await self._client.directory.reader(name.removeprefix("@")) for name in draft.mentions]
        named = {reader.entry.id: reader for reader in found}
        reached = {id for id, reader in named.items() if id != self.me.id and reader.entry.hears(channel)}
        names = tuple(reader.entry.name.lower() for reader in named.values())
        message = replace(self._message(draft), channel=channel, mentions=names, mention_ids=tuple(reached))
        notes = [
            *await self._typo_warning(channel),
            *filter(None, (_unreached(reader, channel) for reader in named.values())),
            *(note for id in reached for note in _reader_warning(named[id])),
        ]
        # Copies first: readers skip the post itself on the strength of theirs.
        await all_of(*(self._store(self._subjects.mention(id, self.me.id, channel), message) for id in reached))
        stored = await self._send(self._subjects.chat(self.me.id, channel), message)
        self._known_channels.add(channel)
        called = f", mentioning {', '.join(reader.entry.name for reader in named.values())}" if named else ""
        return _sent(message, stored, f"Sent to #{channel} as seq {stored.seq}{called}.", notes)

    async def mirror(self, text: str) -> None:
        """Adds to this agent's own transcript."""
        channel = transcript_channel(self.me.name)
        message = replace(self._message(Draft("channel", channel, text)), channel=channel)
        await self._store(self._subjects.transcript(self.me.id, channel), message)

    def _check_may_post(self, channel: str) -> None:
        if is_transcript(channel):
            raise CotalError(f"#{channel} is a transcript, which takes no posts: DM its agent.", "permission-denied")
        if not allows(allowed := self.me.rights.post, channel):
            fix = f"allowPublish permits only {', '.join(allowed)}" if allowed else "allowPublish is empty, so use a DM"
            raise CotalError(f"{self.me.name} may not post to #{channel}: {fix}.", "permission-denied")

    async def _typo_warning(self, channel: str) -> list[str]:
        """Returns a warning for a channel that nobody has used or described, which is how a typo looks."""
        if channel in self._known_channels:
            return []
        try:
            listed = await self._client.call(registry.CHANNELS, Nothing(), timeout=1)
        except CotalError:
            return []  # posts flow without the daemon
        rows = listed.channels
        if listed.unindexed or any(row.name == channel and (row.registered or row.messages) for row in rows):
            return []
        hint = did_you_mean(channel, [row.name for row in rows if row.name != channel])
        return [f"#{channel} is new: it has no registry entry and had no earlier messages.{hint}"]


def _next_step(message: Message, reader: Member | None) -> str:
    if reader is None or not message.wake:
        return ""
    step = "gets it when it next reads its mail"
    if reader.presence and reader.presence.wakeable and reader.status != "offline":
        step = "is being woken" if reader.status == "idle" else "sees it at its next step"
    return f"{reader.entry.name} {step}.{' Its result, or why none came, arrives as mail.' * message.wants_reply}"


def _reader_warning(reader: Member) -> list[str]:
    """Returns a warning about a reader that is present, and yet will not get to its mail."""
    state, since, cause = health(reader)
    if cause is None or state == "offline":
        return []
    return [f"{reader.entry.name} may not see this soon: {cause} (for {time_since(since or now_ms())})."]


def _unreached(reader: Member, channel: str) -> str | None:
    if not reader.entry.hears(channel):
        return f"{reader.entry.name} does not read #{channel} and will not see this: send a DM."
    if reader.presence and reader.status != "offline" and reader.presence.channel_modes.get(channel) == "muted":
        return f"{reader.entry.name} has muted #{channel} and will not see this: send a DM."
    return None
