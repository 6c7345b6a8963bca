"""Mail for a command or a view, which does not hold its caller's mailbox: any number can run beside its reader."""

import contextlib

import msgspec

from cotal.features.receipts.contract import Collected, Mark, Marks, Notice, ReadMessages
from cotal.features.receipts.delivery import DeliveryReports, queue_of
from cotal.features.receipts.ledger import DirectedMail, MailLedger
from cotal.mesh import streams
from cotal.mesh.admin import Streams
from cotal.mesh.client import Client
from cotal.wire.authority import is_manager
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, admit
from cotal.wire.names import REGISTRY_ID, is_id


class Replies:
    def __init__(self, client: Client, admin: Streams, reports: DeliveryReports, ledger: MailLedger) -> None:
        self._client = client
        self._admin = admin
        self._reports = reports
        self._ledger = ledger

    async def find(self, reader: str, sender: str, id: str) -> Message | None:
        """Finds a DM in the history."""
        return await self._reports.read(lambda: self._ledger.message(reader, sender, id))

    async def collect_reply(self, caller: str, reply: Collected) -> None:
        if is_id(reply.sender):
            await self._remove_from_mailbox(caller, reply.sender, None, {reply.id})

    async def withdraw_notice(self, caller: str, notice: Notice) -> None:
        """Marks a manager's notice as read, once what it asks for has been settled."""
        if not ((sender := await self._client.directory.by_id(caller)) and is_manager(sender) and is_id(notice.to)):
            raise CotalError("Only a manager may withdraw what it has sent.", "permission-denied")
        await self._remove_from_mailbox(notice.to, caller, None, {notice.id})

    async def mark_read(self, caller: str, read: ReadMessages) -> None:
        def find() -> list[DirectedMail]:
            return [item for id in read.ids for item in self._ledger.items("id = ? AND target = ?", (id, caller))]

        groups: dict[tuple[str, str | None], set[str]] = {}
        for item in await self._reports.read(find):
            groups.setdefault((item.sender, item.channel), set()).add(item.id)
        if notices := set(read.ids).difference(*groups.values()):  # the ledger leaves out the registry's own mail
            groups[REGISTRY_ID, None] = notices
        for (sender, channel), ids in groups.items():
            await self._remove_from_mailbox(caller, sender, channel, ids)

    async def _remove_from_mailbox(self, reader: str, sender: str, channel: str | None, ids: set[str]) -> None:
        """Removes DMs, or mentions in a channel, from a mailbox, and marks them as shown."""
        await self.remove_from_queue(reader, sender, channel, ids)
        link, shown = self._client.link, Marks(marks=tuple(Mark(id=id, sender=sender, state="shown") for id in ids))
        await streams.store(link, link.subjects.receipt(reader), msgspec.json.encode(shown))

    async def remove_from_queue(self, target: str, sender: str, channel: str | None, ids: set[str]) -> None:
        """Deletes mail that is queued for a reader or a @role."""
        link = self._client.link
        stream, subject = queue_of(link.subjects, target, sender, channel)
        async for page in streams.pages(link, stream, subject):
            for record in page:
                if (queued := admit(record.subject, record.data)) and queued.id in ids:
                    with contextlib.suppress(CotalError):  # the queue's own reader got there first
                        await self._admin.delete_message(stream, record.seq)
