"""Keeps the read model's receipts, stuck mail and the operator's own unread mail."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Iterable

import msgspec

from cotal.features.needs.contract import UNREAD
from cotal.features.receipts import contract as receipts
from cotal.features.receipts.contract import Marks, Receipt, ReceiptQuery
from cotal.mesh.client import Client
from cotal.mesh.nursery import wait_for
from cotal.mesh.streams import Record
from cotal.views import needs, rows
from cotal.views.model import ReadModel
from cotal.wire import limits
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.subjects import last_id

_NEWEST = 100
_SINGLY = 20  # older receipts asked for in one round
_PAUSE_SECONDS = 0.2
_PAUSE_PER_COST = 10  # on a busy mesh, a view takes about a tenth of the daemon's time at most


class MailWatch:
    """Follows receipts. The registry alone knows them, so it is asked whenever the feed hints at a change."""

    def __init__(self, client: Client, model: ReadModel, me: Principal) -> None:
        self._client = client
        self._model = model
        self._me = me
        self._changed = asyncio.Event()
        self._marked: set[str] = set()
        self._again: float | None = None
        self._own_changed = True

    def refresh(self, *, own: bool = False) -> None:
        """Has the receipts read again and, with `own`, the operator's mailbox too."""
        self._own_changed |= own
        self._changed.set()

    async def on_marks(self, record: Record) -> None:
        with contextlib.suppress(ValueError, RecursionError):  # garbage says nothing about anyone's mail
            marks = msgspec.json.decode(record.data, type=Marks).marks
            reader = self._model.team.get(last_id(record.subject))
            known, mention = self._model.deliveries.get, f" {reader.name.lower()}" if reader else ""
            self._marked.update(mark.id for mark in marks if known(mark.id) or known(mark.id + mention))
            self.refresh(own=last_id(record.subject) == self._me.id)

    async def run(self, failed: Callable[[], None]) -> None:
        while True:
            await wait_for(self._changed, self._again)
            self._changed.clear()
            began = time.monotonic()
            try:
                await self.read()
            except CotalError:
                self._again, self._own_changed = None, True
                failed()
            await asyncio.sleep(min(max(_PAUSE_SECONDS, _PAUSE_PER_COST * (time.monotonic() - began)), 3))

    async def look_up(self, query: ReceiptQuery) -> tuple[Receipt, ...]:
        found = (await self._client.call(receipts.RECEIPTS, query)).receipts
        for receipt in found:
            self._model.deliveries.put(rows.receipt(receipt))
        return found

    async def look_up_each(self, ids: Iterable[str]) -> None:
        for message in itertools.islice(ids, _SINGLY):
            with contextlib.suppress(CotalError):  # it has rolled out of the history
                await self.look_up(ReceiptQuery(id=message, limit=limits.MENTIONS))

    async def read(self) -> None:
        if self._own_changed:
            self._own_changed = False
            unread = (await self._client.call(UNREAD, Nothing())).mail
            self._model.needs.replace([needs.of_mail(mail, self._me.id) for mail in unread], "mail ")
        marked, self._marked = self._marked, set()
        await self.look_up_each(marked - {receipt.id for receipt in await self.look_up(ReceiptQuery(limit=_NEWEST))})
        ids = {who.name: who.key for who in self._model.team}
        answer = await self._client.call(receipts.STUCK, receipts.StuckQuery())
        stuck = [needs.of_stuck(row, ids.get(row.to)) for row in answer.stuck if row.to != self._me.name]
        self._model.needs.replace(stuck, "stuck ")
        before, self._again = self._again, None if answer.again is None else answer.again / 1000
        if before is None and self._again is not None:
            self.refresh()  # `run` may be waiting with no deadline
