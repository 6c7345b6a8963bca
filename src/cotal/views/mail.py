"""The read model's receipts, stuck mail and the operator's own unread mail."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import msgspec

from cotal.features.receipts import contract as receipts
from cotal.features.receipts.contract import Marks, Receipt, ReceiptQuery
from cotal.mesh.client import Client
from cotal.mesh.nursery import wait_for
from cotal.mesh.streams import Record
from cotal.views import rows
from cotal.views.model import ReadModel
from cotal.views.rows import PostReceipt
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError

_NEWEST = 100
_SINGLY = 20  # older receipts asked for in one round
_PAUSE_SECONDS = 0.2
_PAUSE_PER_COST = 10  # on a busy mesh, a view takes about a tenth of the daemon's time at most


class MailWatch:
    """The registry alone knows a message's fate, so this asks it whenever the feed says that one may have changed."""

    def __init__(self, client: Client, model: ReadModel, me: Principal) -> None:
        self._client = client
        self._model = model
        self._me = me
        self._changed = asyncio.Event()
        self._marked: set[str] = set()
        self._again: float | None = None

    def refresh(self) -> None:
        self._changed.set()

    async def on_marks(self, record: Record) -> None:
        with contextlib.suppress(ValueError, RecursionError):  # garbage says nothing about anyone's mail
            marks = msgspec.json.decode(record.data, type=Marks).marks
            self._marked.update(mark.id for mark in marks if self._model.deliveries.get(mark.id))
            self.refresh()

    async def run(self, failed: Callable[[], None]) -> None:
        while True:
            await wait_for(self._changed, self._again)
            self._changed.clear()
            began = time.monotonic()
            try:
                await self.read()
            except CotalError:
                self._again = None
                failed()
            await asyncio.sleep(min(max(_PAUSE_SECONDS, _PAUSE_PER_COST * (time.monotonic() - began)), 3))

    async def look_up(self, query: ReceiptQuery) -> tuple[Receipt, ...]:
        found = (await self._client.call(receipts.RECEIPTS, query)).receipts
        for receipt in found:
            if receipt.kind != "mention":
                self._model.deliveries.put(
                    PostReceipt(key=receipt.id, receipt=receipt, sender=rows.short(receipt.sender))
                )
        return found

    async def read(self) -> None:
        marked, self._marked = self._marked, set()
        marked -= {receipt.id for receipt in await self.look_up(ReceiptQuery(limit=_NEWEST))}
        for older in list(marked)[:_SINGLY]:
            with contextlib.suppress(CotalError):  # it has rolled out of the history
                await self.look_up(ReceiptQuery(id=older))
        ids = {who.name: who.key for who in self._model.team}
        await self._read_own(ids)
        answer = await self._client.call(receipts.STUCK, receipts.StuckQuery())
        stuck = [rows.need_of_stuck(row, ids.get(row.to)) for row in answer.stuck if row.to != self._me.name]
        self._model.needs.replace(stuck, "stuck ")
        before, self._again = self._again, None if answer.again is None else answer.again / 1000
        if before is None and self._again is not None:
            self.refresh()  # `run` may be waiting with no deadline

    async def _read_own(self, ids: dict[str, str]) -> None:
        """Lists each question on its own, and the rest of a sender's unread mail together."""
        unread: dict[tuple[str, str], list[Receipt]] = {}
        for receipt in await self.look_up(ReceiptQuery(to=self._me.id, limit=_NEWEST)):
            if receipt.state == "stored":
                unread.setdefault((receipt.sender, receipt.id if receipt.awaited else ""), []).append(receipt)
        posts = {(post.sender, post.id): post for post in self._model.posts}
        threads = {name: rows.thread_key(ids[name], self._me.id) for name, _ in unread if name in ids}
        needs = [
            rows.need_of_mail(mail, posts.get((name, mail[-1].id)), threads.get(name))
            for (name, _), mail in unread.items()
        ]
        self._model.needs.replace(needs, "mail ")
