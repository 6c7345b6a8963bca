"""One peer's part in receipts: it marks the mail that it reads, and hears when its own is stuck."""

import asyncio
import contextlib
import time

import msgspec

from cotal.features.receipts import contract as receipts
from cotal.features.receipts.contract import Mark, Marks, stuck_line
from cotal.mesh import streams
from cotal.mesh.client import Client
from cotal.mesh.link import Link
from cotal.mesh.nursery import wait_for
from cotal.wire.durations import DAY_MS, now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, new_id
from cotal.wire.policy import Policy

_BATCH_SECONDS = 0.2
_BATCH = 200
_BATCH_WITH_WORDS = 20  # with closing words on each, still within a message
_WARNINGS = 5


class ReceiptWriter:
    """Collects marks, and writes them in batches, so that reading a message waits for no disk."""

    def __init__(self, *, takes_over: bool) -> None:
        """Makes a writer. With `takes_over`, it first says that it knows nothing of what an earlier reader read."""
        self._session = new_id() if takes_over else None
        self._marks: list[Mark] = []
        self._pending = asyncio.Event()
        self._urgent = asyncio.Event()
        self._writing = asyncio.Lock()
        if takes_over:
            self._pending.set()

    def add(self, mark: Mark) -> None:
        self._marks.append(mark)
        if mark.state in ("unanswered", "concluded"):  # somebody waits to hear how the turn ended
            self._urgent.set()
        self._pending.set()

    async def flush(self, link: Link) -> None:
        """Writes all marks. One that is written twice does no harm."""
        async with self._writing:
            while (batch := self._marks[:_BATCH]) or self._session:
                batch = batch[:_BATCH_WITH_WORDS] if any(mark.closing_words for mark in batch) else batch
                record = Marks(marks=tuple(batch), session=self._session)
                await streams.store(link, link.subjects.receipt(link.id), msgspec.json.encode(record))
                del self._marks[: len(batch)]
                self._session = None
            self._pending.clear()

    async def run(self, link: Link) -> None:
        while True:
            await self._pending.wait()
            await wait_for(self._urgent, _BATCH_SECONDS)
            self._urgent.clear()
            await link.up.wait()
            with contextlib.suppress(CotalError):  # the marks are kept for the next round
                await self.flush(link)


class StuckWatch:
    """Asks the registry about this peer's own mail, but only once some of it could be overdue."""

    def __init__(self) -> None:
        self._began = now_ms()
        self._due: float | None = None
        self._told: set[tuple[object, ...]] = set()

    def sent(self, message: Message, policy: Policy) -> None:
        if message.expires_at:
            self._ask_within(message.expires_at - now_ms())
        if message.channel is None or message.mentions:
            self._ask_within(policy.stuck_ms)

    def _ask_within(self, ms: int) -> None:
        due = time.monotonic() + max(0, min(ms, DAY_MS)) / 1000  # an expiry may be too far off for a float
        self._due = min(self._due or due, due)

    async def warnings(self, client: Client) -> list[str]:
        """Returns a line for each new trouble. One is told once, and again if its cause changes."""
        if self._due is None or time.monotonic() < self._due or not client.link.up.is_set():
            return []
        self._due = None
        try:
            found = await client.call(receipts.STUCK, receipts.StuckQuery(lost_since=self._began), timeout=2)
        except BaseException as error:
            self._ask_within(5_000)
            if isinstance(error, CotalError):  # mail flows without the daemon, and so do tool results
                return []
            raise
        if found.again is not None:
            self._ask_within(found.again)
        troubles = {(s.to, s.id, s.state, s.cause, s.state == "stored" or s.count): s for s in found.stuck}
        fresh = [stuck for key, stuck in troubles.items() if key not in self._told]
        self._told = set(troubles)
        lines = [f"Your mail: {stuck_line(stuck, now_ms())}." for stuck in fresh[:_WARNINGS]]
        return lines + (["More of it is stuck: see cotal_receipts."] if len(fresh) > _WARNINGS else [])
