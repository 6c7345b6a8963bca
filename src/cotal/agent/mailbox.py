"""Carries mail from an agent's queues on the broker into its inbox, and acknowledgements back."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from cotal.inbox.attention import Arrival
from cotal.inbox.mail import Mail
from cotal.inbox.state import PeerState
from cotal.mesh.client import Client
from cotal.mesh.nursery import Nursery, all_of
from cotal.mesh.queues import Delivery, Reader, RoleReader
from cotal.wire import registry
from cotal.wire.channels import is_concrete
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.messages import Message, Posted, admit
from cotal.wire.names import name_key
from cotal.wire.subjects import Queue, Stream

_RECALL_PAGE = 100


class Mailbox:
    def __init__(self, client: Client, nursery: Nursery, state: PeerState, me: Principal) -> None:
        self.rejected = 0  # garbage and forgeries
        self._client = client
        self._nursery = nursery
        self._state = state
        self._inbox = state.inbox
        self._me = me
        self._asking = 0
        self._questions: set[str] = set()  # our own, which may be waiting in our role's queue
        self._readers: dict[Queue, tuple[Reader, asyncio.Task[None]]] = {}
        self._deliveries: dict[Mail, list[Delivery]] = {}
        self._role: RoleReader | None = None
        if me.role_queue:
            self._role = RoleReader(client.link, me.role_queue, self._take, lambda: self._asking > 0 or state.is_free())
            self._readers[me.role_queue] = (self._role, nursery.start(self._role.run()))
        self.follow(me)

    def follow(self, me: Principal) -> None:
        """Reads exactly the queues that this entry has."""
        self._me = me
        wanted = {*me.own_queues, me.role_queue}
        for queue in [queue for queue in self._readers if queue not in wanted]:
            self._readers.pop(queue)[1].cancel()
        for queue in me.own_queues:
            if queue not in self._readers:
                reader = Reader(self._client.link, queue, self._take)
                self._readers[queue] = (reader, self._nursery.start(reader.run()))

    @property
    def backlog(self) -> int:
        """How many messages of ours are still on the broker, as of the last look."""
        return sum(reader.backlog for reader, _ in self._readers.values() if reader is not self._role)

    @property
    def role_backlog(self) -> int:
        return self._role.backlog if self._role else 0

    @property
    def has_more_to_recall(self) -> bool:
        return bool(self._inbox.recall)

    def _arrival(self, message: Message, stream: Stream) -> Arrival | None:
        me = self._me
        if message.channel is None:
            return "directed"
        if message.sender.id == me.id or not me.hears(message.channel):
            return None
        if stream is Stream.MENTION:
            return "mention"
        if me.id in message.mention_ids:
            return None
        return "mention" if message.mentions and name_key(me.name) in map(name_key, message.mentions) else "chatter"

    async def _take(self, delivery: Delivery) -> None:
        reader = delivery.reader
        if (message := admit(delivery.subject, delivery.data)) is None:
            self.rejected += 1
            return await reader.settle(delivery, b"+TERM")
        if reader is self._role and message.id in self._questions:
            return await reader.settle(delivery, b"-NAK")
        if (arrival := self._arrival(message, reader.queue.stream)) is None:
            if reader.queue.stream is Stream.MENTION:
                self._state.mark(Mail(message, "mention"), "undeliverable", f"has left #{message.channel}")
            return await reader.settle(delivery)
        arrived = Mail(await self._client.directory.attributed(message), arrival, delivery.seq, now_ms())
        if (mail := self._state.arrived(arrived)) is None:
            return await reader.settle(delivery)
        self._deliveries.setdefault(mail, []).append(delivery)
        if reader.full and reader.queue.stream in (Stream.DM, Stream.MENTION):
            mail.message = replace(mail.message, wake=True)  # or news that wakes nobody would hide what is behind it
        elif reader.full:
            await self._make_room(reader)
        return None

    async def _make_room(self, reader: Reader) -> None:
        """Leaves quiet chatter on its channel. A pattern's channels share one queue, and it would hold up the rest."""
        if any(not is_concrete(p) and self._me.channel_queue(p) == reader.queue for p in self._me.channels):
            quiet = self._inbox.discard(
                lambda mail: (
                    mail.arrival == "chatter"
                    and self._inbox.treatment(mail).route != "inject"
                    and any(delivery.reader is reader for delivery in self._deliveries.get(mail, ()))
                )
            )
            for mail in quiet:
                self._inbox.leave_on_channel(mail)
            await self.acknowledge(quiet)

    async def acknowledge(self, mails: Iterable[Mail], verdict: bytes = b"+ACK") -> None:
        for mail in mails:
            for delivery in self._deliveries.pop(mail, ()):
                await delivery.reader.settle(delivery, verdict)

    def add_history(self, posts: Iterable[Posted]) -> int:
        added = [self._state.arrived(Mail(post.message, "history", post.seq, now_ms())) for post in posts]
        return sum(mail is not None for mail in added)

    def rewind(self) -> None:
        for reader, _ in self._readers.values():
            reader.rewind()

    def reconsider(self) -> None:
        """Looks for a role request, if the agent has become free for one."""
        if self._role:
            self._role.reconsider()

    async def catch_up(self, *, asking: bool = False) -> None:
        """Brings in what is stored for us now. An agent that is `asking` for mail is free for a role request."""
        if self._client.link.up.is_set():
            self._asking += asking
            try:
                await asyncio.gather(*(reader.catch_up() for reader, _ in self._readers.values()))
            finally:
                self._asking -= asking

    async def take_waiting_request(self, question: str) -> None:
        """Takes a role request that no free holder has, for an agent that waits for an answer to `question`."""
        if self._role and self._client.link.up.is_set():
            self._asking += 1
            self._questions.add(question)
            try:
                await self._role.catch_up()
            finally:
                self._asking -= 1
                self._questions.discard(question)

    async def recall(self) -> list[str]:
        """Fetches back the next page of chatter that was left on its channels. Returns those where some is gone."""
        inbox, gone = self._inbox, []
        for channel in list(inbox.recall):
            if sum(mail.recalled for mail in inbox.unread.values()) >= _RECALL_PAGE:
                break
            after = inbox.recall.pop(channel, None)  # a call alongside this one may have taken it
            if after is None or not self._me.hears(channel) or inbox.channel_modes.get(channel) == "muted":
                continue
            try:
                query = registry.HistoryQuery(channel=channel, after=after, limit=_RECALL_PAGE)
                history = await self._client.call(registry.HISTORY, query)
            except BaseException:
                inbox.recall[channel] = after
                raise
            gone += [channel] if history.gone else []
            for post in history.posts:
                if self._arrival(post.message, Stream.CHAT) == "chatter":
                    inbox.add(Mail(post.message, "chatter", post.seq, now_ms(), recalled=True))
            if history.more:
                inbox.recall[channel] = history.posts[-1].seq
        return gone

    async def close(self) -> None:
        for _, task in self._readers.values():
            task.cancel()
        await all_of(*(reader.close() for reader, _ in self._readers.values()))
