"""One peer's part in receipts: it marks the mail that it reads, and hears when its own is stuck."""

import asyncio
import contextlib
import time
from collections import deque

import msgspec

from cotal.features.receipts import contract as receipts
from cotal.features.receipts.contract import CLOSING_CHARS, Mark, Marks, stuck_line
from cotal.inbox.mail import Mail
from cotal.inbox.recent import remember
from cotal.mesh import streams
from cotal.mesh.client import Client
from cotal.mesh.link import Link
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, new_id
from cotal.wire.names import REGISTRY_ID
from cotal.wire.policy import Policy

_BATCH_SECONDS = 0.2
_BATCH = 200  # with closing words on each, still well within a message
_REMEMBERED = 256
_WARNINGS = 5


class Marker:
    """Collects marks, and writes them in batches, so that reading a message waits for no disk."""

    def __init__(self) -> None:
        self._session: str | None = None
        self._marks: list[Mark] = []
        self._written = asyncio.Event()
        self._owed: dict[str, Message] = {}  # requests and mentions that were shown and not answered
        self._worked = False  # in this turn
        self._replied_early: deque[Message] = deque(maxlen=_REMEMBERED)  # requests, before any work in this turn
        self._reopened: set[str] = set()
        self.awaited: dict[str, None] = {}  # the requests that this turn sent, until something comes back

    def begin(self) -> None:
        """Says that this reader has taken over from any earlier one."""
        self._session = new_id()
        self._written.set()

    def mark(self, mail: Mail, state: receipts.State, cause: str | None = None) -> None:
        message = mail.message
        self.awaited.pop(message.reply_to or "", None)
        if state == "stored" or mail.arrival not in ("directed", "mention") or message.sender.id == REGISTRY_ID:
            return
        self._add(Mark(id=message.id, sender=message.sender.id, state=state, cause=cause))
        if state == "shown" and (message.wants_reply or message.channel):
            remember(self._owed, message.id, message, _REMEMBERED)

    def sent(self, ours: Message) -> None:
        """The registry sees a `replyTo` for itself. Mentions and reopened requests take any word to their source."""
        if ours.wants_reply:
            remember(self.awaited, ours.id, None, _REMEMBERED)
        named = ours.reply_to if ours.reply_to in self._owed else None
        for theirs in list(self._owed.values()):
            to_source = theirs.sender.id == ours.to
            if theirs.id in self._reopened:
                if not (to_source and ours.wake and named in (None, theirs.id)):
                    continue
                self._add(Mark(id=theirs.id, sender=theirs.sender.id, state="concluded"))
            elif theirs.id == ours.reply_to:
                if not (theirs.channel or self._worked):
                    self._replied_early.append(theirs)
            elif theirs.channel and (theirs.channel == ours.channel or to_source):
                self._add(Mark(id=theirs.id, sender=theirs.sender.id, state="answered"))
            else:
                continue
            del self._owed[theirs.id]

    def worked(self) -> None:
        """A reply that came before the turn's first work, such as "on it", leaves its request open."""
        self._worked = True
        while self._replied_early:
            request = self._replied_early.popleft()
            self._owed[request.id] = request
            self._reopened.add(request.id)
            self._add(Mark(id=request.id, sender=request.sender.id, state="reopened"))

    def turn_over(self, cause: str, closing_words: str = "") -> None:
        self._worked = False
        self._replied_early.clear()
        self._reopened.clear()
        self.awaited.clear()
        words = closing_words.strip()[-CLOSING_CHARS:].encode(errors="replace").decode() or None
        for request in [message for message in self._owed.values() if not message.channel]:
            del self._owed[request.id]
            self._add(
                Mark(id=request.id, sender=request.sender.id, state="unanswered", cause=cause, closing_words=words)
            )

    def _add(self, mark: Mark) -> None:
        self._marks.append(mark)
        self._written.set()

    async def flush(self, link: Link) -> None:
        """A mark that is written twice does no harm."""
        while (batch := self._marks[:_BATCH]) or self._session:
            record = Marks(marks=tuple(batch), session=self._session)
            await streams.store(link, link.subjects.receipt(link.id), msgspec.json.encode(record))
            del self._marks[: len(batch)]
            if self._session == record.session:
                self._session = None
        self._written.clear()

    async def run(self, link: Link) -> None:
        while True:
            await self._written.wait()
            await asyncio.sleep(_BATCH_SECONDS)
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
        due = time.monotonic() + ms / 1000
        self._due = min(self._due or due, due)

    async def warnings(self, client: Client) -> list[str]:
        """Each trouble is told once, and again if its cause changes."""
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
