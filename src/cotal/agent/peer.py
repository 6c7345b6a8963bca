"""One peer on the mesh. It feeds what happens there to its state machine, and carries out that machine's actions."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator

from msgspec.structs import replace

from cotal.agent.connection import Joined, PeerConnection
from cotal.agent.identity import Identity
from cotal.agent.mailbox import Mailbox
from cotal.agent.presence import PresencePublisher
from cotal.agent.receipts import ReceiptWriter, StuckWatch
from cotal.agent.turns import WorkflowTurns
from cotal.features.receipts.contract import REPORT_LOOP, LoopReport, Mark
from cotal.features.tasks.contract import AGENDA
from cotal.inbox.inbox import Inbox
from cotal.inbox.mail import Mail
from cotal.inbox.mail_state import Acknowledge, Action, PeerClock, ReaderKind
from cotal.inbox.paging import Page
from cotal.inbox.state import PeerState
from cotal.mesh.client import Client
from cotal.mesh.endpoints import Handlers, serve
from cotal.mesh.identity_lock import identity_lock
from cotal.mesh.link import Link
from cotal.mesh.nursery import Nursery, log
from cotal.mesh.outbox import Outbox
from cotal.wire import control, registry
from cotal.wire.authority import is_operator
from cotal.wire.channels import check_channel, transcript_channel
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft, Message, Sent, Work
from cotal.wire.names import digest
from cotal.wire.presence import Attention, Card, ChannelMode, Presence, Status
from cotal.wire.runs import Yield
from cotal.wire.text import plural

_RECALL_SECONDS = 5


class Peer(PeerConnection):
    def __init__(self, identity: Identity, reader: ReaderKind = "program", *, visible: bool = True) -> None:
        """Makes a peer that joins when its block is entered. One that is not `visible` stays off the roster."""
        super().__init__(identity)
        persona = identity.persona
        modes: dict[str, ChannelMode] = dict.fromkeys(persona.quiet, "quiet")
        notes = persona.meta | ({"model": persona.model} if persona.model else {})
        if cwd := notes.pop("cwd", None):  # guests read presence too, and a reopening needs only to see a change
            notes["folder"] = digest(cwd)
        meta = {key[:40]: note[:200] for key, note in list(notes.items())[-16:]}  # a presence must be small
        card = Card("", persona.name, persona.kind, meta=meta)
        self.inbox = Inbox(persona.attention, modes | dict.fromkeys(persona.muted, "muted"))
        self.state = PeerState(card, self.inbox, reader, self.changed, PeerClock(now_ms, time.monotonic, random.random))
        self.turns = WorkflowTurns(self.state, self.client, self.nursery)
        self.commands: Handlers = {  # add to these before entering the block
            control.PING: self._ping,
            control.CHECK_PAUSE: self._on_pause_changed,
            control.DIALOG: self._on_dialog,
            control.WAKE: self._on_wake,
            control.SET_MEMBERSHIP: self._on_membership,
            control.WITHDRAW: self._on_withdrawal,
        }
        self.prompt_task: str | None = None  # the id of the task that its launch's prompt became
        self._visible = visible
        self._presence = PresencePublisher(self.presence)
        self._receipts = ReceiptWriter(takes_over=reader != "program")
        self._stuck = StuckWatch()
        self._acting = asyncio.Lock()
        self._reading_pause = asyncio.Lock()

    # Joining and leaving the mesh

    @contextlib.asynccontextmanager
    async def _serving(self, client: Client) -> AsyncIterator[None]:
        link = client.link
        me = await self._read_own_entry(client)
        async with (
            identity_lock(link, self._step_aside, self._reassert),
            Nursery() as nursery,
            serve(link, self.commands, anycast=False),
        ):
            await self._read_pause(client)  # only now, so that no pause falls between the look and the listening
            mailbox = Mailbox(client, nursery, self.state, me)
            outbox = Outbox(client, me, hops=self.hops, on_stored=self._sent)
            self.joined = Joined(client, outbox, mailbox)
            nursery.start(self._keep_acting(self.joined))
            nursery.start(self._receipts.run(link))
            if self.state.reader != "program":
                nursery.start(self._recall_tasks(client))
            with link.watching_changes(self._link_changed):
                if self._visible:
                    await self._presence.publish(link)
                    nursery.start(self._presence.run(link))
                await self._join_channels(self.joined)
                try:
                    yield
                finally:
                    await self._close_mailbox(self.joined)
                    await nursery.cancel()
                    await self._sign_off(link)

    async def _read_own_entry(self, client: Client) -> Principal:
        me = await client.directory.me(just_changed=True)
        policy = await client.directory.policy()
        if not me.has_mailbox:
            raise CotalError(f"{me.name} has the {me.rights.profile} profile, which has no mailbox: use an agent's.")
        if barred := next((channel for channel in self.identity.channels if not me.rights.may_read(channel)), None):
            raise CotalError(
                f"{me.name} may not read #{barred}: leave it out, or have it granted.", "permission-denied"
            )
        description, tags = me.description and me.description[:1000], tuple(tag[:40] for tag in me.tags[:32])
        self.state.joined(Card(me.id, me.name, me.kind, me.role, description, tags), policy)
        return me

    async def _recall_tasks(self, client: Client) -> None:
        """Learns of the tasks that an earlier connector read, and of the prompt that this agent was launched with."""
        while True:
            with contextlib.suppress(CotalError):  # the daemon is away
                owed = (await client.call(AGENDA, Nothing())).owed
                self.prompt_task = next((task.task for task in owed if task.unread_prompt), self.prompt_task)
                return self.state.recalled(owed)
            await asyncio.sleep(_RECALL_SECONDS)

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
                await self._receipts.flush(link)
        if self._visible and link.up.is_set() and not (self.issue and self.issue.code == "conflict"):
            await self._presence.publish(link, leaving=True)

    async def _close_mailbox(self, joined: Joined) -> None:
        async with self._acting:
            await self._act(joined, self.state.next_actions())
        await joined.mailbox.close()

    async def _step_aside(self) -> None:
        if self.joined:
            await self._close_mailbox(self.joined)
        self.stop(CotalError("Another connector has taken over this identity, so this one has stopped.", "conflict"))

    def _reassert(self) -> None:
        self._presence.publish_soon()
        if self.joined:
            self.joined.mailbox.rewind()

    def _link_changed(self) -> None:
        if client := self.client_if_up:
            self.nursery.start(self._catch_up_on_pause(client))
        self._presence.publish_soon()
        self.changed()

    # The state machine's actions

    async def _keep_acting(self, joined: Joined) -> None:
        while True:
            async with self._acting:
                while actions := self.state.next_actions():
                    await self._act(joined, actions)
            self._presence.check()
            joined.mailbox.reconsider()
            await self.next_change(self.state.actions_timeout())

    async def _act(self, joined: Joined, actions: list[Action]) -> None:
        for action in actions:
            match action:
                case Acknowledge(mails, requeue):
                    if self.state.reader in ("woken", "steered") and any(mail.message.wants_reply for mail in mails):
                        with contextlib.suppress(CotalError):  # first, or a kill could hide who has the task
                            await self._receipts.flush(joined.client.link)
                    await joined.mailbox.acknowledge(mails, b"-NAK" if requeue else b"+ACK")
                case Mark(state="unanswered"):
                    self._receipts.add(replace(action, work=await self.work()))
                case Mark():
                    self._receipts.add(action)
                case LoopReport():
                    self.nursery.start(self._report_loop(joined.client, action))
                case Yield():
                    self.nursery.start(self.turns.report_until_heard(action))

    async def flush_receipts(self) -> None:
        """Returns once the broker has the receipts of all that has been read."""
        joined = await self.ready()
        async with self._acting:
            await self._act(joined, self.state.next_actions())
        await self._receipts.flush(joined.client.link)

    async def work(self) -> Work | None:
        """Says where this agent's changes are, if it has a worktree."""
        meta = self.identity.persona.meta
        if not ("branch" in meta and "cwd" in meta):
            return None
        from cotal.workspace.work import describe_work  # most agents never need git

        return await asyncio.to_thread(describe_work, meta["cwd"])

    async def _report_loop(self, client: Client, loop: LoopReport) -> None:
        try:
            await client.call(REPORT_LOOP, loop)
        except CotalError as error:
            log.warning("Wakes are held by loop control, and only the roster shows it: %s", error)

    async def declare(self, status: Status | None, activity: str | None, attention: Attention | None = None) -> None:
        """Sets what is given, and returns once the roster shows it."""
        if attention:
            await (await self.ready()).mailbox.catch_up()  # what was sent before the change is treated by the old rules
            self.state.set_attention(attention)
        self.state.declare(status, activity)
        await self.publish_presence()

    async def publish_presence(self) -> None:
        """Returns once the roster shows the peer as it is now."""
        await self._presence.publish((await self.client()).link)

    # Commands that it serves

    async def _ping(self, caller: str, _: Nothing) -> None:
        """Answers, to show that the connector is there."""

    async def _on_pause_changed(self, caller: str, _: Nothing) -> None:
        await self._read_pause(await self.client())

    async def _read_pause(self, client: Client) -> None:
        """Asks the directory whether the peer is paused. It has the last word, so a missed call loses nothing."""
        async with self._reading_pause:  # or an older answer could overtake a newer one
            self.state.set_paused((await client.directory.me(just_changed=True)).paused_at is not None)

    async def _catch_up_on_pause(self, client: Client) -> None:
        with contextlib.suppress(CotalError):  # the link is down again, and its return brings us back here
            await self._read_pause(client)

    async def _on_dialog(self, caller: str, _: Nothing) -> control.DialogDetails:
        """Tells what the host waits for. The operator, who has to answer, is told even with `eventPayloads` off."""
        reader, name = await (await self.client()).directory.by_id(caller), self.name
        shared = reader and self.identity.persona.event_payloads and reader.rights.may_read(transcript_channel(name))
        if not (shared or (reader and is_operator(reader))):
            raise CotalError(f"Only those who may read {name}'s transcript see this.", "permission-denied")
        return control.DialogDetails(details=self.state.facts.dialog.details if self.state.facts.dialog else "")

    async def _on_wake(self, caller: str, _: Nothing) -> control.Woken:
        return self.state.woken_by_operator(self.backlog)

    async def _on_membership(self, caller: str, wanted: control.MembershipChange) -> None:
        await (self.join if wanted.joined else self.leave)(wanted.channel)

    async def _on_withdrawal(self, caller: str, withdrawal: control.Withdrawal) -> None:
        await (await self.ready()).mailbox.catch_up()
        self.state.withdrawn(withdrawal.message, withdrawal.sender)

    # How it is doing

    @property
    def id(self) -> str:
        return self.state.facts.card.id

    @property
    def name(self) -> str:
        return self.state.facts.card.name

    def presence(self) -> Presence:
        return self.state.presence(self.backlog)

    @property
    def backlog(self) -> int:
        """How many of its messages are still on the broker."""
        return self.joined.mailbox.backlog if self.joined else 0

    @property
    def unread(self) -> int:
        return len(self.inbox.unread) + self.backlog

    async def stuck_mail_warnings(self) -> list[str]:
        """Returns a line for each new trouble with the mail that this peer has sent."""
        return await self._stuck.warnings(self.joined.client) if self.joined else []

    # Reading, sending, and channels

    def take(self) -> Mail | None:
        """Leases the next message whole, for a reader that is no model. It stays unread until `mark_read`."""
        return self.inbox.take()

    def mark_read(self, mail: Mail) -> None:
        self.state.read(mail)

    def pull(self, size: int, *, peek: bool, only_deferred: bool) -> Page | None:
        """Returns a page of mail for a model that asks for it, leased unless it only peeks."""
        page = self.inbox.pull(size, beyond=self.backlog, only_deferred=only_deferred)
        if page and not peek:
            self.inbox.lease(page)
        elif not self.state.is_free():
            self.state.return_role_requests()
        return page

    async def send(self, draft: Draft) -> Sent:
        """Sends a draft. What a DM answers follows from the mail that this peer was shown."""
        client, outbox, _ = await self.ready()
        if draft.kind != "dm":
            return await outbox.send(draft)
        reader = await self._addressee(client, draft.to)
        waiting = self.state.unanswered(reader.id, named=draft.reply_to)
        if any(message.request for message in waiting):
            draft = replace(draft, work=await self.work())
        sent = await outbox.send(draft, waiting, reader)
        if unread := sum(
            mail.message.sender.id == reader.id and mail.arrival == "directed" and not mail.leased
            for mail in self.inbox.unread.values()
        ):
            return replace(sent, line=f"{sent.line}\nYou have {plural(unread, 'unread message')} from {reader.name}.")
        return sent

    async def _addressee(self, client: Client, to: str) -> Principal:
        """Finds a DM's reader. One who wrote to us and has left for good can still be answered, for the record."""
        try:
            return await client.directory.addressee(to)
        except CotalError as error:
            if error.code != "not-found":
                raise
            ids = self.state.answers.senders_named(to, (mail.message for mail in self.inbox.unread.values()))
            if len(ids) > 1:
                raise CotalError(
                    f"Nothing was sent: several have had that name, so pass one of {', '.join(ids)}."
                ) from None
            if ids and (gone := await client.directory.by_id(ids[0])) and gone.has_mailbox:
                return gone
            raise

    def hops(self) -> int:
        """Returns the count for loop control that its next message or task carries."""
        return self.state.hops()

    def _sent(self, message: Message) -> None:
        self.state.sent(message)
        self._stuck.sent(message, self.state.policy)

    async def join(self, pattern: str) -> tuple[bool, int]:
        """Joins a channel. Returns whether it was already joined, and how many posts of history came with it."""
        return await self._subscribe(await self.ready(), pattern)

    async def _subscribe(self, joined: Joined, pattern: str) -> tuple[bool, int]:
        result = await joined.client.call(registry.JOIN, registry.Channel(channel=pattern))
        self._follow(joined, result.entry)
        return result.already, joined.mailbox.add_history(result.history)

    async def leave(self, pattern: str) -> bool:
        """Leaves a channel. Returns whether it had been joined."""
        joined = await self.ready()
        before = joined.outbox.me.channels
        me = await joined.client.call(registry.LEAVE, registry.Channel(channel=pattern))
        self._follow(joined, me)
        self.state.drop(lambda mail: mail.arrival != "directed" and not me.hears(mail.channel))
        return me.channels != before

    def _follow(self, joined: Joined, me: Principal) -> None:
        joined.outbox.me = me
        joined.mailbox.follow(me)

    @property
    def channel_modes(self) -> dict[str, ChannelMode]:
        return self.inbox.channel_modes

    async def set_channel_mode(self, channel: str, mode: ChannelMode) -> None:
        await (await self.ready()).mailbox.catch_up()  # what was sent before the change is treated by the old rules
        me = await self.me()
        if not (me.rights.may_read(check_channel(channel)) or me.hears(channel)):
            raise CotalError(f"You may not read #{channel}, so it has no mode to set.", "permission-denied")
        self.state.set_channel_mode(channel, mode)
        await self.publish_presence()
