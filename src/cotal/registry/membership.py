"""Joining and leaving channels. Each subscription is a queue of its own, so a join delivers nothing from before it."""

from collections.abc import Sequence

from msgspec.structs import replace

from cotal.mesh.admin import Streams
from cotal.registry.history import HistoryReader
from cotal.registry.principals import Principals
from cotal.wire import limits
from cotal.wire.channels import allows, check_pattern, covers, is_transcript, reduced, transcript_channel
from cotal.wire.directory import Principal, Subscription
from cotal.wire.errors import CotalError
from cotal.wire.names import REGISTRY_ID
from cotal.wire.registry import Channel, JoinedChannel
from cotal.wire.subjects import Stream


class Membership:
    def __init__(self, principals: Principals, admin: Streams, histories: HistoryReader) -> None:
        self._principals = principals
        self._admin = admin
        self._histories = histories

    async def _subscription(self, entry: Principal, pattern: str) -> Subscription:
        writer = self._histories.check_may_read(entry, pattern)
        since = (await self._admin.state(entry.channel_queue(pattern).stream)).last_seq
        return Subscription(pattern, since, owes_backfill=since > 0, writer=writer)

    async def subscribed(self, entry: Principal, before: Principal | None, patterns: Sequence[str]) -> Principal:
        """Gives a newly enrolled entry its subscriptions. Those that it already had keep their unread posts."""
        kept = {s.pattern: s for s in before.subscriptions} if before and not before.retired else {}
        wanted = [pattern for pattern in reduced(patterns) if entry.has_mailbox and entry.rights.may_read(pattern)]
        return replace(entry, subscriptions=tuple([kept.get(p) or await self._subscription(entry, p) for p in wanted]))

    async def hand_over_transcript(self, before: Principal | None, entry: Principal) -> None:
        """Has a parent follow a transcript only while its own child writes it. The parent keeps its queue."""
        channel = transcript_channel(entry.name)
        for parent in filter(None, {entry.parent, (before or entry).parent}):
            async with self._principals.lock(parent):
                reader = self._principals.by_id[parent]
                followed = next((s for s in reader.subscriptions if s.writer and s.pattern == channel), None)
                writer = entry.id if parent == entry.parent else REGISTRY_ID  # which writes no transcript
                if followed and followed.writer != writer and not reader.retired:
                    since = (await self._admin.state(Stream.TRANSCRIPT)).last_seq
                    moved = Subscription(channel, since, writer=writer)
                    kept = tuple(moved if s is followed else s for s in reader.subscriptions)
                    await self._principals.save(reader, replace(reader, subscriptions=kept))

    async def join(self, caller: str, request: Channel) -> JoinedChannel:
        pattern = check_pattern(request.channel)
        async with self._principals.lock(caller):
            before = self._principals.get(caller)
            if not before.has_mailbox:
                raise CotalError("This credential has no mailbox, so it cannot join a channel.", "permission-denied")
            known = next((s for s in before.subscriptions if s.pattern == pattern), None)
            if not (known and known.owes_backfill) and allows(before.channels, pattern):
                return JoinedChannel(entry=before, already=True)
            if known is None and len(before.subscriptions) >= limits.CHANNEL_PATTERNS:
                raise CotalError(f"The limit is {limits.CHANNEL_PATTERNS} channels: leave one.", "resource-exhausted")
            subscription = known or await self._subscription(before, pattern)
            history = await self._histories.backfill(caller, pattern, subscription.since)
            others = tuple(s for s in before.subscriptions if s is not known)
            settled = replace(subscription, owes_backfill=history is None)
            position = before.subscriptions.index(known) if known else len(others)
            entry = replace(before, subscriptions=(*others[:position], settled, *others[position:]))
            await (self._principals.record(entry) if known else self._principals.save(before, entry))
        unseen = [post for post in history or () if not allows((s.pattern for s in others), post.message.channel or "")]
        return JoinedChannel(entry=entry, already=known is not None, history=tuple(unseen))

    async def leave(self, caller: str, request: Channel) -> Principal:
        pattern = check_pattern(request.channel)
        async with self._principals.lock(caller):
            before = self._principals.get(caller)
            kept = tuple(s for s in before.subscriptions if not covers(pattern, s.pattern))
            if not is_transcript(pattern) and (wider := next((s for s in kept if covers(s.pattern, pattern)), None)):
                raise CotalError(
                    f"You read #{pattern} through {wider.pattern}: leave that, or mute the channel.",
                    "failed-precondition",
                )
            if kept == before.subscriptions:
                return before
            entry = replace(before, subscriptions=kept)
            await self._principals.save(before, entry)
        return entry
