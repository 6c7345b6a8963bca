"""One peer on the mesh: its mailbox, its presence, and what it can say."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Literal, Self

from msgspec.structs import replace

from cotal.agent.attachment import Attachment, Joined
from cotal.agent.beacon import Beacon
from cotal.agent.brake import Brake
from cotal.agent.identity import Identity
from cotal.agent.loops import LoopGuard
from cotal.agent.mailbox import Mailbox
from cotal.agent.receipts import Marker, StuckWatch
from cotal.agent.turns import Turns
from cotal.inbox.inbox import Inbox
from cotal.inbox.mail import Mail
from cotal.inbox.threads import Threads
from cotal.mesh.client import Client
from cotal.mesh.endpoints import Handlers, serve
from cotal.mesh.link import Link
from cotal.mesh.outbox import Outbox, Sent
from cotal.mesh.tasks import Tasks
from cotal.mesh.tenure import tenure
from cotal.wire import control, registry
from cotal.wire.channels import allows, check_channel, is_concrete
from cotal.wire.commands import Nothing
from cotal.wire.directory import Entry
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message
from cotal.wire.policy import Policy
from cotal.wire.presence import Attention, Card, ChannelMode
from cotal.wire.runs import is_run, is_turn
from cotal.wire.text import plural
from cotal.workspace.pinning import pin_code

State = Literal["ready", "stalled", "degraded", "connecting", "disconnected", "stopped"]

STALLED_SECONDS = 600
_OWN_PACKAGES = (
    "agent",
    "features",
    "feedback",
    "inbox",
    "manual",
    "mesh",
    "tools",
    "wire",
    "workspace",
)  # all that it may import


class Peer(Attachment):
    def __init__(self, identity: Identity, *, visible: bool = True) -> None:
        """A peer that is not `visible` reads its mailbox and stays off the roster."""
        super().__init__(identity)
        persona = identity.persona
        self.inbox = Inbox()
        self.threads = Threads()
        self.turns = Turns(self, self._settle)
        self.marker = Marker()
        self.stuck_watch = StuckWatch()
        self.loops = LoopGuard(self)
        self.brake = Brake()
        self.policy = Policy()
        notes = list((persona.meta | ({"model": persona.model} if persona.model else {})).items())
        meta = {key[:40]: note[:200] for key, note in notes[-16:]}  # the broker takes only a small presence record
        self.beacon = Beacon(Card("", persona.name, persona.kind, meta=meta), self._derived_presence)
        self.commands: Handlers = {  # add to these before entering the block
            control.PING: self._ping,
            control.CHECK_BRAKE: self._check_brake,
            control.WAKE: self.loops.release,
            control.SET_MEMBERSHIP: self._set_membership,
            control.WITHDRAW: self._withdraw,
        }
        self.free: Callable[[], bool] = lambda: False  # whether to take a role request now
        self.drained_at: int | None = None
        self.head_moved_at = 0  # when the oldest automatic delivery last left the inbox
        self._visible = visible
        self._to_acknowledge: list[Mail] = []
        self.reset_attention()

    async def __aenter__(self) -> Self:
        if self._visible:
            pin_code(*_OWN_PACKAGES)
        return await super().__aenter__()

    @contextlib.asynccontextmanager
    async def _bound(self, client: Client) -> AsyncIterator[None]:
        link, beacon = client.link, self.beacon
        me = await self._learn_who_i_am(client)
        async with (
            tenure(link, self._step_aside, self._reassert),
            Tasks() as tasks,
            serve(link, self.commands, anycast=False),
        ):
            await self.brake.check(client)  # only now, so that no pause falls between the look and the listening
            mailbox = Mailbox(client, tasks, self.inbox, me, lambda: self.free(), self.changed, self.marker)
            outbox = Outbox(client, me)
            outbox.hops, outbox.on_stored = self.loops.hops, self._sent
            self.joined = Joined(client, outbox, mailbox)
            tasks.start(self.marker.run(link))
            link.on_change.append(self._link_changed)
            if self._visible:
                await beacon.publish(link)
                tasks.start(beacon.run(link))
            await self._join_channels(self.joined)
            try:
                yield
            finally:
                link.on_change.remove(self._link_changed)
                await self._acknowledge()
                await mailbox.close()
                await tasks.cancel()
                await self._sign_off(link)

    async def _learn_who_i_am(self, client: Client) -> Entry:
        me = await client.directory.me(just_changed=True)
        self.policy = await client.directory.policy()
        self.inbox.loop_limit = self.policy.loop_limit
        self.beacon.note(stalls_after=self.policy.stalled_ms)
        if not me.has_mailbox:
            raise CotalError(f"{me.name} has the {me.rights.profile} profile, which has no mailbox: use an agent's.")
        if barred := next((channel for channel in self.identity.channels if not me.rights.may_read(channel)), None):
            raise CotalError(
                f"{me.name} may not read #{barred}: leave it out, or have it granted.", "permission-denied"
            )
        description, tags = me.description and me.description[:1000], tuple(tag[:40] for tag in me.tags[:32])
        self.beacon.note(card=Card(me.id, me.name, me.kind, me.role, description, tags, self.beacon.presence.card.meta))
        return me

    async def _join_channels(self, joined: Joined) -> None:
        me = joined.outbox.me
        for subscription in me.subscriptions:
            if subscription.owes_backfill:
                with contextlib.suppress(CotalError):  # it stays owed until the daemon is back
                    await self._subscribe(joined, subscription.pattern)
        for channel in self.identity.channels:
            if channel not in me.channels:
                await self._subscribe(joined, channel)

    async def _sign_off(self, link: Link) -> None:
        if link.up.is_set():
            with contextlib.suppress(CotalError):  # the registry can tell from the queue that mail was read
                await self.marker.flush(link)
        if self._visible and link.up.is_set() and not (self.issue and self.issue.code == "conflict"):
            self.beacon.set(status="offline", activity=None)
            await self.beacon.publish(link)

    async def _ping(self, caller: str, _: Nothing) -> Nothing:
        return Nothing()

    async def _check_brake(self, caller: str, _: Nothing) -> Nothing:
        await self.brake.check((await self.ready()).client)
        return Nothing()

    async def _catch_up_on_brake(self, client: Client) -> None:
        with contextlib.suppress(CotalError):  # the link is down again, and its return brings us back here
            await self.brake.check(client)

    async def _step_aside(self) -> None:
        if self.joined:
            await self._acknowledge()
            await self.joined.mailbox.close()
        self.stop(CotalError("Another connector has taken over this identity, so this one has stopped.", "conflict"))

    def _reassert(self) -> None:
        self.beacon.touch()
        if self.joined:
            self.joined.mailbox.rewind()

    async def _set_membership(self, caller: str, wanted: control.Membership) -> Nothing:
        await (self.join if wanted.joined else self.leave)(wanted.channel)
        return Nothing()

    async def _withdraw(self, caller: str, withdrawal: control.Withdrawal) -> Nothing:
        await (await self.ready()).mailbox.catch_up()
        self.drop(lambda mail: mail.message.id == withdrawal.message and is_run(mail.message.sender.name))
        self.turns.closed(withdrawal.message)
        return Nothing()

    def _link_changed(self) -> None:
        if self.joined and self.joined.client.link.up.is_set():
            self.tasks.start(self._catch_up_on_brake(self.joined.client))
        self.beacon.touch()
        self.changed()

    def changed(self) -> None:
        if self.unread != self.beacon.presence.unread:
            self.beacon.touch_later()
        super().changed()

    def _derived_presence(self) -> dict[str, Any]:
        held = self.inbox.held.values()
        return {
            "attention": self.inbox.attention,
            "channel_modes": dict(list(self.inbox.channel_modes.items())[:64]),
            "unread": self.unread,
            "unread_since": min((mail.received for mail in held), default=None),
        }

    @property
    def unread(self) -> int:
        return len(self.inbox.held) + (self.joined.mailbox.backlog if self.joined else 0)

    def stuck_seconds(self) -> float | None:
        """How long the oldest automatic delivery has been first in line; None if there is none."""
        oldest = min((mail.received for mail in self.inbox.automatic()), default=None)
        return None if oldest is None else (now_ms() - max(oldest, self.head_moved_at)) / 1000

    @property
    def state(self) -> State:
        if self.stopped.is_set():
            return "stopped"
        if self.joined is None:
            return "connecting" if self._linked else "disconnected"
        if not self.joined.client.link.up.is_set():
            return "degraded"
        return "stalled" if (self.stuck_seconds() or 0) > STALLED_SECONDS else "ready"

    async def dm(self, to: str, text: str, reply_to: str | None = None, **fields: Any) -> Sent:
        """Without `reply_to` it answers that peer's oldest unanswered message, if there is one."""
        client, outbox, _ = await self.ready()
        reader = await self._addressee(client, to)
        opens = fields.get("wants_reply") and not reply_to  # a request of our own answers nothing
        wakes = fields.get("wake", True)
        reply_to, context_id = (None, None) if opens else self.threads.link(reader.id, reply_to, wakes=wakes)
        sent = await outbox.dm(reader, text, **{"reply_to": reply_to, "context_id": context_id} | fields)
        self.threads.answered(reader.id, reply_to)
        if unread := sum(
            mail.message.sender.id == reader.id and mail.arrival == "directed" and not mail.leased
            for mail in self.inbox.held.values()
        ):
            return replace(sent, line=f"{sent.line}\nYou have {plural(unread, 'unread message')} from {reader.name}.")
        return sent

    async def _addressee(self, client: Client, to: str) -> Entry:
        """One who wrote to us and has since left for good can still be answered, for the record."""
        try:
            return await client.directory.addressee(to)
        except CotalError as error:
            if error.code != "not-found":
                raise
            ids = self.threads.wrote(to, (mail.message for mail in self.inbox.held.values()))
            if len(ids) > 1:
                raise CotalError(
                    f"Nothing was sent: several have had that name, so pass one of {', '.join(ids)}."
                ) from None
            if ids and (gone := await client.directory.by_id(ids[0])) and gone.has_mailbox:
                return gone
            raise

    def _sent(self, message: Message) -> None:
        self.loops.chain.spoke()
        self.marker.sent(message)
        self.stuck_watch.sent(message, self.policy)

    async def post(self, channel: str | None, text: str, mentions: Iterable[str] = (), **fields: Any) -> Sent:
        """Without a channel, posts to the first one that the peer reads and may post to."""
        outbox = (await self.ready()).outbox
        if not (channel := channel or default_channel(outbox.me)):
            raise CotalError("You have no default channel: pass `channel`, or join one that you may post to.")
        return await outbox.post(channel.removeprefix("#"), text, list(mentions), **fields)

    async def join(self, pattern: str) -> tuple[bool, int]:
        """Says whether it was already joined, and how many posts of history came with it."""
        return await self._subscribe(await self.ready(), pattern)

    async def _subscribe(self, joined: Joined, pattern: str) -> tuple[bool, int]:
        result = await joined.client.call(registry.JOIN, registry.Channel(channel=pattern))
        self._became(joined, result.entry)
        return result.already, joined.mailbox.add_history(result.history)

    async def leave(self, pattern: str) -> bool:
        """Says whether it had been joined."""
        joined = await self.ready()
        before = joined.outbox.me.channels
        me = await joined.client.call(registry.LEAVE, registry.Channel(channel=pattern))
        self._became(joined, me)
        self.drop(lambda mail: mail.arrival != "directed" and not me.hears(mail.channel))
        return me.channels != before

    async def invoke(
        self, endpoint: str, command: str, args: dict[str, Any], on_self: bool = False, timeout: float | None = None
    ) -> Any:
        from cotal.features.endpoints.client import invoke

        reply = await invoke((await self.ready()).client, endpoint, command, args, on_self=on_self, timeout=timeout)
        if endpoint == "registry" and command in ("join", "leave"):  # the mailbox has to follow; a repeat is harmless
            await (self.join if command == "join" else self.leave)(args["channel"])
        return reply

    def _became(self, joined: Joined, me: Entry) -> None:
        joined.outbox.me = me
        joined.mailbox.follow(me)

    def reset_attention(self) -> None:
        """Back to what the agent file says."""
        persona = self.identity.persona
        modes: dict[str, ChannelMode] = dict.fromkeys(persona.quiet, "quiet")
        self.inbox.channel_modes = modes | dict.fromkeys(persona.muted, "muted")
        self.set_attention(persona.attention)

    def set_attention(self, attention: Attention) -> None:
        self.inbox.attention = attention
        self.drop(lambda mail: self.inbox.treatment(mail).route == "drop")
        self.beacon.touch()

    async def set_channel_mode(self, channel: str, mode: ChannelMode) -> None:
        me = await self.me()
        if not (me.rights.may_read(check_channel(channel)) or me.hears(channel)):
            raise CotalError(f"You may not read #{channel}, so it has no mode to set.", "permission-denied")
        if self.inbox.channel_modes.get(channel) == "muted":
            self.inbox.recall.pop(channel, None)  # or recall would bring back what came meanwhile
        others = {name: kept for name, kept in self.inbox.channel_modes.items() if name != channel}
        self.inbox.channel_modes = others if mode == "normal" else others | {channel: mode}
        self.set_attention(self.inbox.attention)

    def set_meta(self, **meta: str) -> None:
        card = self.beacon.presence.card
        self.beacon.set(card=replace(card, meta=card.meta | meta))

    def drop(self, unwanted: Callable[[Mail], bool]) -> None:
        """Acknowledges mail that will not be shown after all."""
        dropped = self.inbox.discard(unwanted)
        for mail in dropped:
            self.marker.mark(
                mail, "undeliverable", f"has muted or left #{mail.channel}" if mail.channel else "withdrawn"
            )
        self._settle(dropped)

    def shown(self, mails: list[Mail], head: Mail | None = None) -> None:
        """Acknowledges mail that the inbox has cleared. `head` is the automatic delivery that was oldest before."""
        for mail in mails:
            self.threads.shown(mail.message)
            if is_turn(mail.message):
                self.turns.shown(mail)
            self.marker.mark(mail, "shown")
            self.loops.heard(mail)
        if mails:
            self.drained_at = now_ms()
            self.head_moved_at = self.drained_at if head in mails else self.head_moved_at
        self._settle([mail for mail in mails if not is_turn(mail.message)])

    def _settle(self, mails: list[Mail]) -> None:
        if mails and not self._to_acknowledge:
            self.tasks.start(self._acknowledge())
        self._to_acknowledge += mails
        self.changed()

    async def _acknowledge(self) -> None:
        mails, self._to_acknowledge = self._to_acknowledge, []
        if self.joined:
            await self.joined.mailbox.acknowledge(mails)
            self.joined.mailbox.reconsider()


def default_channel(me: Entry) -> str | None:
    return next((name for name in me.channels if is_concrete(name) and allows(me.rights.post, name)), None)
