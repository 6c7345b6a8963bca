"""Mail for a command or a view, which does not hold its caller's mailbox: any number can run beside its reader."""

import contextlib
import time

import msgspec

from cotal.features.receipts.contract import AwaitedReply, Mark, Marks, Questions, ReadMessages, Reply
from cotal.features.receipts.delivery import DeliveryReports
from cotal.features.receipts.ledger import DirectedMail, MailLedger
from cotal.mesh import streams
from cotal.mesh.admin import Streams
from cotal.mesh.client import Client
from cotal.mesh.feed import watch_subjects
from cotal.mesh.nursery import wait_for
from cotal.registry.history import HistoryReader
from cotal.wire import limits
from cotal.wire.answers import OpenMessage
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message, admit
from cotal.wire.names import REGISTRY_ID
from cotal.wire.subjects import ANY, Stream

_LONGEST_WAIT_SECONDS = 10
_QUESTIONS = 100


class Replies:
    def __init__(
        self, client: Client, admin: Streams, histories: HistoryReader, reports: DeliveryReports, ledger: MailLedger
    ) -> None:
        self._client = client
        self._admin = admin
        self._histories = histories
        self._reports = reports
        self._ledger = ledger

    async def open_questions(self, caller: str, _: Nothing) -> Questions:
        """Lists the requests that the caller has not answered, from as far back as an ask can wait."""
        return Questions(questions=await self._reports.read(lambda: self._find_questions(caller)))

    def _find_questions(self, caller: str) -> tuple[OpenMessage, ...]:
        recent = "watched AND target = ? AND ms > ? ORDER BY row DESC LIMIT ?"
        found = self._reports.statuses(recent, (caller, now_ms() - limits.ASK_SECONDS * 1000, _QUESTIONS))
        return tuple(
            OpenMessage.of(self._histories.message(Stream.ARCHIVE, item.seq), shown=status.state == "shown")
            for item, status in reversed(found)
            if status.state in ("stored", "shown")
        )

    async def _reply(self, caller: str, request: str) -> Message | None:
        return await self._reports.read(lambda: self._find_reply(caller, request))

    def _find_reply(self, caller: str, request: str) -> Message | None:
        for item in self._ledger.items("id = ? AND sender = ?", (request, caller)):
            marks = self._ledger.marks(item)
            if (mark := marks.get("answered") or marks.get("told")) and mark.seq:
                return self._histories.message(Stream.ARCHIVE, mark.seq)
        return None

    async def await_reply(self, caller: str, awaited: AwaitedReply) -> Reply:
        link, deadline = self._client.link, time.monotonic() + min(awaited.seconds, _LONGEST_WAIT_SECONDS)
        while True:
            async with watch_subjects(link, [link.subjects.dm(caller, ANY)]) as changed:
                reply, left = await self._reply(caller, awaited.id), deadline - time.monotonic()
                if reply or left <= 0:
                    return Reply(message=reply)
                await wait_for(changed, left)

    async def collect_reply(self, caller: str, awaited: AwaitedReply) -> None:
        if reply := await self._reply(caller, awaited.id):
            await self._remove_from_mailbox(caller, reply.sender.id, None, {reply.id})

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
        link, stream = self._client.link, Stream.MENTION if channel else Stream.DM
        subject = link.subjects.mention(reader, sender, channel) if channel else link.subjects.dm(reader, sender)
        async for page in streams.pages(link, stream, subject):
            for record in page:
                if (queued := admit(record.subject, record.data)) and queued.id in ids:
                    with contextlib.suppress(CotalError):  # the mailbox's own reader got there first
                        await self._admin.delete_message(stream, record.seq)
        shown = Marks(marks=tuple(Mark(id=taken, sender=sender, state="shown") for taken in ids))
        await streams.store(link, link.subjects.receipt(reader), msgspec.json.encode(shown))
