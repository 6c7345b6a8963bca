"""Reading durable queues. Little is held in memory, and nothing is acknowledged until its holder says so."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from cotal.mesh.link import OUTAGE_SECONDS, Link, Unanswered, status_of
from cotal.mesh.nursery import log, wait_for
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.subjects import JS, Queue

SECOND = 10**9
HEARTBEAT_SECONDS = 15  # a reply route between accounts dies after two quiet minutes
WARY_HEARTBEAT_SECONDS = 1
PULL_SECONDS = 90
WINDOW = 128
WINDOW_BYTES = 2 * limits.MIB
ROLE_LEASE_SECONDS = 6


class Delivery(Struct, eq=False):
    reader: "Reader"
    subject: str
    data: bytes
    seq: int
    ms: int  # when the broker stored it
    ack_subject: str


class _Position(Struct):
    consumer_seq: int = 0
    stream_seq: int = 0


class QueueState(Struct):
    name: str
    delivered: _Position
    ack_floor: _Position
    num_pending: int = 0
    num_ack_pending: int = 0
    num_waiting: int = 0  # pulls


class Reader:
    """Pulls one queue that is ours alone, in order, and hands each message to `take` once.

    After any break it rewinds the queue to the oldest unacknowledged message, so nothing in flight is lost.
    """

    def __init__(self, link: Link, queue: Queue, take: Callable[[Delivery], Awaitable[None]]) -> None:
        self.queue = queue
        self.backlog = 0  # still on the broker
        self.unacked: dict[int, Delivery] = {}
        self._link = link
        self._take = take
        self._beat = HEARTBEAT_SECONDS  # of the pull in flight
        self._rivals_until = 0.0  # when the last pull that is not ours will have expired
        self._consumer = f"{queue.stream}.{queue.name}"
        self._next = f"{JS}.CONSUMER.MSG.NEXT.{self._consumer}"
        self._unacked_bytes = 0
        self._newest = (0, 0)  # the sequence and time of the last message handed over
        self._received = 0  # the broker's count of deliveries, as far as we have seen them
        self._expected = 0  # that count, once all that waited at the last rewind has come
        self._asked = 0  # what is left of the pull in flight
        self._pulls = 0
        self._batch = WINDOW
        self._inbox: str | None = None  # None while we are out of step with the broker
        self._heard = False
        self._changed = asyncio.Event()
        self._progress = asyncio.Event()
        self._last_ack: str | None = None

    @property
    def full(self) -> bool:
        return len(self.unacked) >= WINDOW or self._unacked_bytes >= WINDOW_BYTES

    def _room(self) -> int:
        return 0 if self.full else min(self._batch, WINDOW - len(self.unacked))

    async def _api(self, verb: str) -> QueueState:
        reply = await self._link.request(f"{JS}.CONSUMER.{verb}.{self._consumer}")
        try:
            return msgspec.json.decode(reply.data, type=QueueState)
        except msgspec.ValidationError:
            raise CotalError(f"The broker has no queue {self._consumer}: {reply.data!r}", "unavailable") from None

    async def run(self) -> None:
        with self._link.watching_changes(self.rewind):
            while True:
                await self._link.up.wait()
                try:
                    await self._read()
                except CotalError as error:
                    log.debug("Reading %s: %s", self._consumer, error)
                    await asyncio.sleep(0.25)

    def rewind(self) -> None:
        self._inbox = None
        self._changed.set()

    async def _start(self) -> None:
        """Uses up a pull that a frozen or cut-off connection left on the broker, where it would swallow mail.

        Nothing cancels it, so it is fed the same mail again until it is used up.
        """
        for _ in range(4 * WINDOW):
            state = await self._api("RESET")
            if not state.num_ack_pending and not (state.num_waiting and state.num_pending):
                break
        self._received = state.delivered.consumer_seq - state.num_ack_pending
        self._expected = self._received + state.num_pending
        self._rivals_until = time.monotonic() + PULL_SECONDS if state.num_waiting else 0

    async def _read(self) -> None:
        await self._start()
        inbox = self._link.new_inbox()
        async with self._link.listen(f"{inbox}.*", self._on_message):
            self._inbox, self._asked = inbox, 0
            self._progress.set()
            while self._inbox:
                self._changed.clear()
                self._heard = False
                if not self._asked and (room := self._room()):
                    await self._pull(room)
                if not await wait_for(self._changed, 2.5 * self._beat) and self._asked and not self._heard:
                    raise Unanswered
        await asyncio.sleep(0.01)  # a queue that keeps breaking must not spin

    async def _pull(self, count: int, *, no_wait: bool = False) -> None:
        self._asked = count
        self._pulls += 1
        # Only a heartbeat tells that a rival took a message, and only silence that a cluster's leader took the pull.
        wary = time.monotonic() < self._rivals_until or len(self._link.login.servers) > 1
        self._beat = WARY_HEARTBEAT_SECONDS if wary else HEARTBEAT_SECONDS
        standing = {"idle_heartbeat": self._beat * SECOND, "expires": PULL_SECONDS * SECOND}
        request = {"batch": count, "max_bytes": 2 * WINDOW_BYTES, **({"no_wait": True} if no_wait else standing)}
        await self._link.publish(self._next, msgspec.json.encode(request), f"{self._inbox}.{self._pulls}")

    async def _recount(self) -> None:
        """Makes the queue count a message that was just stored, by a pull that no message fits."""
        with contextlib.suppress(CotalError):  # what follows names the fault better
            await self._link.request(self._next, b'{"batch": 1, "max_bytes": 1, "expires": 1}', timeout=1)

    def _in_step(self, count: int) -> bool:
        return count == self._received

    async def _on_message(self, received: Msg) -> None:
        self._heard = True
        if status := status_of(received):
            return self._on_status(status, received)
        if self._inbox is None:
            return None
        seq, count, nanoseconds, backlog = map(int, _counters(received.reply))
        if not self._in_step(count - 1):
            return self.rewind()
        try:
            await self._accept(
                Delivery(self, received.subject, received.data, seq, nanoseconds // 10**6, received.reply)
            )
        except CotalError:
            self._drop(seq)
            return self.rewind()
        self._received, self.backlog = count, backlog
        self._progress.set()
        self._asked = max(self._asked - 1, 0)
        if not self._asked:
            self._changed.set()
        elif not received.data:
            # Between accounts an empty message ends the reply, and the rest of the batch is lost on the way.
            self._batch = 1
            self.rewind()
        return None

    def _on_status(self, status: str, received: Msg) -> None:
        if received.subject != f"{self._inbox}.{self._pulls}":
            return
        headers = received.headers or {}
        if status == "100":
            if not self._in_step(int(headers.get("Nats-Last-Consumer", self._received))):
                self.rewind()
        elif headers.get("Description") == "Batch Completed":
            pass  # its last message says so too, and in a cluster comes later
        elif status == "404" or "Nats-Pending-Messages" in headers:  # the pull ran out of messages, time or bytes
            self._asked = 0
            self._changed.set()
            self._progress.set()
        else:
            self.rewind()

    def _was_acknowledged(self, delivery: Delivery) -> bool:
        return delivery.seq <= self._newest[0] and delivery.ms <= self._newest[1]

    async def _accept(self, delivery: Delivery) -> None:
        if earlier := self.unacked.get(delivery.seq):
            earlier.ack_subject = delivery.ack_subject
        elif self._was_acknowledged(delivery):
            await self._link.publish(delivery.ack_subject, b"+ACK")
        else:
            self.unacked[delivery.seq] = delivery
            self._unacked_bytes += len(delivery.data)
            try:
                await self._take(delivery)
            except asyncio.CancelledError:
                self._drop(delivery.seq)
                raise
            self._newest = (delivery.seq, delivery.ms)

    def _drop(self, seq: int) -> None:
        if delivery := self.unacked.pop(seq, None):
            self._unacked_bytes -= len(delivery.data)
            if not self._asked:
                self._changed.set()

    async def settle(self, delivery: Delivery, verdict: bytes = b"+ACK") -> None:
        """Acknowledges a message: with +ACK when it was shown, and with +TERM when it never will be."""
        self._drop(delivery.seq)
        self._last_ack = delivery.ack_subject if verdict == b"+ACK" else self._last_ack
        await self._link.publish(delivery.ack_subject, verdict)

    async def catch_up(self) -> None:
        """Returns when all that is stored now has been handed over, as far as there is room."""
        await self._recount()
        stalls = 0
        while stalls < 2 * OUTAGE_SECONDS:
            self._progress.clear()
            state = await self._api("INFO")
            self.backlog = state.num_pending
            # Until a cluster has agreed on a delivery, it counts that message as neither pending nor delivered.
            arrived = self._inbox and self._received >= max(state.delivered.consumer_seq, self._expected)
            if (arrived and not state.num_pending) or self.full:
                return
            if not await wait_for(self._progress, 0.5) and (stalls := stalls + 1) == 2:
                self.rewind()  # we are out of step with the broker, and a heartbeat would take long to show it
        raise Unanswered

    async def close(self) -> None:
        """Waits for the broker to take our acknowledgements, so that a successor is not shown the same mail."""
        if self._last_ack and self._link.up.is_set():
            with contextlib.suppress(CotalError):
                await self._link.request(self._last_ack, b"+ACK", timeout=1)


def _counters(ack_subject: str) -> list[str]:
    """Reads the stream sequence, delivery count, time and backlog from either format of ack subject."""
    tokens = ack_subject.split(".")
    return tokens[5:9] if len(tokens) == 9 else tokens[7:11]


class RoleReader(Reader):
    """Pulls a queue that all holders of a role share: one request at a time, and only while `free()`.

    A request is leased. If we stop renewing the lease, the broker gives the request to another holder.
    """

    def __init__(
        self, link: Link, queue: Queue, take: Callable[[Delivery], Awaitable[None]], free: Callable[[], bool]
    ) -> None:
        super().__init__(link, queue, take)
        self._free = free

    def _room(self) -> int:
        return 1 if not self.unacked and self._free() else 0

    def _in_step(self, count: int) -> bool:
        return True

    def _was_acknowledged(self, delivery: Delivery) -> bool:
        return False

    async def _start(self) -> None:
        pass

    def reconsider(self) -> None:
        """Looks again at how much to pull. Call it when `free()` may have changed."""
        if not self._asked:
            self._changed.set()

    async def _accept(self, delivery: Delivery) -> None:
        if delivery.seq in self.unacked or self._room():
            await super()._accept(delivery)
        else:
            await self._link.publish(delivery.ack_subject, b"-NAK")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(super().run())
            while True:
                await asyncio.sleep(ROLE_LEASE_SECONDS / 4)
                for delivery in list(self.unacked.values()):
                    await self._link.publish(delivery.ack_subject, b"+WPI")

    async def catch_up(self) -> None:
        """Takes a request now, if one is waiting and we are free."""
        await self._recount()
        self._progress.clear()
        if self._inbox and not self._asked and self._room():
            await self._pull(1, no_wait=True)
            await wait_for(self._progress, 5)
        self.backlog = (await self._api("INFO")).num_pending

    async def close(self) -> None:
        """Gives back the requests that we hold."""
        for delivery in list(self.unacked.values()):
            await self.settle(delivery, b"-NAK")
        await super().close()
