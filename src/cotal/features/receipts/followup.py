"""Makes sure that whoever waits for an answer hears something: the answer, or once, why none is coming."""

import asyncio
import time

from cotal.features.needs.contract import LOOP_NOTICE
from cotal.features.receipts.contract import LoopReport
from cotal.features.receipts.delivery import DeliveryReports, DeliveryStatus, HealthCache
from cotal.features.receipts.ledger import DirectedMail, MailLedger
from cotal.mesh.client import Client
from cotal.mesh.feed import watch_streams
from cotal.mesh.nursery import log, wait_for
from cotal.mesh.outbox import Outbox
from cotal.registry.history import HistoryReader
from cotal.registry.index import Index
from cotal.registry.principals import Principals
from cotal.system.quoting import shell_quote
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.health import TURN_FAILED
from cotal.wire.messages import new_id
from cotal.wire.names import OPERATOR_ID, digest
from cotal.wire.subjects import Stream

_EVERY_SECONDS = 0.5
_LOOP_NOTICE_SECONDS = 5
_FEEDS = (Stream.DM, Stream.ROLE, Stream.RECEIPT)
_SWEPT = 500  # requests looked at between two turns of the event loop


class FollowUp:
    def __init__(
        self,
        client: Client,
        principals: Principals,
        index: Index,
        histories: HistoryReader,
        reports: DeliveryReports,
        ledger: MailLedger,
        outbox: Outbox,
    ) -> None:
        self._client = client
        self._principals = principals
        self._index = index
        self._histories = histories
        self._reports = reports
        self._ledger = ledger
        self._outbox = outbox
        self._suspected: set[int] = set()
        self._loop_reported: dict[str, float] = {}

    async def run(self) -> None:
        """Checks the open requests on every change. It watches presence and time only while there are some."""
        watching = True
        while True:
            started = time.monotonic()
            try:
                async with watch_streams(
                    self._client.link, (*_FEEDS, Stream.PRESENCE) if watching else _FEEDS
                ) as changed:
                    was_watching, watching = watching, await self._sweep()
                    cost = time.monotonic() - started
                    if (was_watching or not watching) and not self._suspected:
                        await wait_for(changed, min(self._reports.policy.stuck_ms / 4000, 2) if watching else None)
            except CotalError as error:
                cost = 0
                log.warning("Open requests were not looked at: %s", error)
            await asyncio.sleep(max(_EVERY_SECONDS, min(4 * cost, 5)))  # a pile of them must not take a whole core

    async def _sweep(self) -> bool:
        """Tells the senders of requests that will get no answer. Returns whether any request is still open."""
        await self._reports.catch_up()
        await self._index.run(self._ledger.settle_requests)
        healths, requests = (
            HealthCache(self._client, self._principals),
            await self._index.run(self._reports.statuses, "watched"),
        )
        suspected, self._suspected = self._suspected, set()
        for number, (item, status) in enumerate(requests, 1):
            if cause := await self._why_no_answer(item, status, healths):
                # Unless the reader itself said so, wait one round: it may have answered since we read.
                if item.row in suspected or (status.state == "shown" and status.cause):
                    await self._tell(item, status, cause)
                self._suspected.add(item.row)
            if number % _SWEPT == 0:
                await asyncio.sleep(0)
        return bool(requests)

    async def _why_no_answer(self, item: DirectedMail, status: DeliveryStatus, healths: HealthCache) -> str | None:
        if status.state == "answered":
            return None
        if status.cause:
            return status.cause if status.state == "shown" else f"{status.state}, {status.cause}"
        found = await healths.of(status.reader or item.target)
        if found.cause is None:
            overdue = status.state == "stored" and now_ms() - item.ms >= self._reports.policy.stuck_ms
            if overdue and item.target != OPERATOR_ID and await healths.nothing_wakes(item.target):
                return "online, but cannot be woken; it is unread, and stays queued"
            return None
        # An exit or a failed turn since the request is the end of it. Anything else may yet pass.
        began, read = max(found.since or 0, item.ms), status.state == "shown"
        exited = found.state == "offline" and (read or began > item.ms) and item.target != OPERATOR_ID
        failed = found.cause.startswith(TURN_FAILED) and began > item.ms
        if not (exited or failed) and (now_ms() - began < self._reports.policy.stuck_ms or item.target == OPERATOR_ID):
            return None
        cause = f"exited, {found.cause}" if exited else found.cause
        return f"{cause}; {'it was read' if read else 'it is unread, and stays queued'}"

    async def _tell(self, item: DirectedMail, status: DeliveryStatus, cause: str) -> None:
        requester = self._principals.by_id.get(item.sender)
        if requester and requester.has_mailbox and not requester.retired:
            who = self._reports.name(status.reader or item.target)
            text = f'No answer from {who} to your request "{item.gist}": {cause}.'
            if status.reopened:
                text += " Its earlier reply came before it began the work."
            if words := self._reports.closing_words(status, requester):
                text += f"\nThe closing words of {who}:\n" + "\n".join(f"> {line}" for line in words.splitlines())
            # The notice is its own record: the archive's copy marks the request as told, even in a rebuilt index.
            notice = digest(f"{item.sender} {item.id} told", 16)
            request = await self._index.run(self._histories.message, Stream.ARCHIVE, item.seq)
            hops = request.hops + 1  # asking again can be a loop
            await self._notify(requester, text, id=notice, reply_to=item.id, context_id=item.id, hops=hops)
        await self._index.run(self._ledger.stop_watching, item)

    async def _notify(self, reader: Principal, text: str, **fields: str | int) -> None:
        try:
            await self._outbox.dm(reader, text, **fields)
        except CotalError as error:
            if error.code != "resource-exhausted":  # a mailbox that is full of our notices has been told enough
                raise

    async def report_loop(self, caller: str, loop: LoopReport) -> None:
        if time.monotonic() > self._loop_reported.get(caller, 0):
            self._loop_reported[caller] = time.monotonic() + _LOOP_NOTICE_SECONDS
            name = self._reports.name(caller)
            peers = ", ".join(self._principals.by_id[p].name for p in loop.peers[:5] if p in self._principals.by_id)
            await self._notify(
                self._principals.get(OPERATOR_ID),
                f"{name} and {peers} have woken each other {loop.turns} times with no other work and no word from you. "
                f"Further wakes of {name} are held, and its mail is kept. "
                f"To let them go on: cotal wake {shell_quote(name)}",
                id=LOOP_NOTICE + new_id(),
            )
