"""Looks into the operator's mailbox without taking from it, and keeps their dismissals for every view."""

import asyncio
import re
from collections.abc import AsyncIterator

import msgspec
from msgspec.structs import replace

from cotal.features.needs import contract
from cotal.features.needs.contract import LOOP_NOTICE, Dismissed, MessageIds, Messages, Unread, UnreadMail
from cotal.features.receipts.service import ReceiptsService
from cotal.mesh import streams
from cotal.mesh.services import Service
from cotal.mesh.streams import Record
from cotal.registry.service import Registry
from cotal.wire import limits
from cotal.wire.authority import is_from_cotal
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.messages import Message, admit
from cotal.wire.runs import is_run
from cotal.wire.subjects import ANY, Stream
from cotal.wire.text import for_terminal, one_line

_ROWS = 1_000
_IDS = 500
_DISMISSALS = 5_000


class NeedsService(Service):
    def __init__(self, registry: Registry) -> None:
        self.handlers = {contract.UNREAD: self.unread, contract.PEEK: self.peek, contract.DISMISS: self.dismiss}
        self._link = registry.client.link
        self._principals = registry.principals
        self._reports = registry.services.find(ReceiptsService).reports
        self._dismissing = asyncio.Lock()

    async def _mailbox(self, reader: str) -> AsyncIterator[tuple[Record, Message]]:
        subjects = self._link.subjects
        queues = {Stream.DM: subjects.dm(reader, ANY), Stream.MENTION: subjects.mention(reader, ANY, ">")}
        for stream, subject in queues.items():
            async for page in streams.pages(self._link, stream, subject):
                for record in page:
                    message = admit(record.subject, record.data)
                    if message and message.id and not (message.expires_at and message.expires_at <= now_ms()):
                        yield record, replace(message, sender=self._principals.sender(message.sender.id))

    async def unread(self, caller: str, _: Nothing) -> Unread:
        """Lists each question and each notice on its own, and the rest of a sender's mail together."""
        groups: dict[tuple[str, str | None, str], UnreadMail] = {}
        async for record, message in self._mailbox(caller):
            if self._has_own_row(message):
                continue
            question, notice = message.wants_reply and not message.channel, self._is_notice(message)
            key = (message.sender.id, message.channel, message.id if question or notice else "")
            mail = groups.get(key) or UnreadMail(
                sender=message.sender, channel=message.channel, ids=(), count=0, sent=record.ms, gist=""
            )
            ids = (*mail.ids, message.id)[:_IDS]
            gist = one_line(message.text, limits.ACTIVITY_CHARS, for_terminal)
            groups[key] = replace(mail, ids=ids, count=mail.count + 1, gist=gist, question=question, notice=notice)
        oldest = sorted(groups.values(), key=lambda mail: mail.sent)[:_ROWS]
        if not any(mail.question for mail in oldest):
            return Unread(mail=tuple(oldest))
        return Unread(mail=await self._reports.read(lambda: tuple(m for m in oldest if not self._answered(caller, m))))

    def _is_notice(self, message: Message) -> bool:
        sender = self._principals.by_id.get(message.sender.id)
        return is_from_cotal(message) or bool(sender and not sender.has_mailbox)

    def _has_own_row(self, message: Message) -> bool:
        """Tells whether a notice only repeats what the views list anyway: a run's, a held loop, a landing.

        Another manager's landing, such as L3-AB12, is not counted: the views follow only managers that have agents.
        """
        if is_run(message.sender.name):
            return True
        return self._is_notice(message) and bool(re.fullmatch(rf"{LOOP_NOTICE}\w+|landing-\w+-asked", message.id))

    def _answered(self, reader: str, mail: UnreadMail) -> bool:
        this = ("id = ? AND sender = ? AND target = ?", (mail.ids[0], mail.sender.id, reader))
        return mail.question and any(status.state == "answered" for _, status in self._reports.statuses(*this))

    async def peek(self, caller: str, wanted: MessageIds) -> Messages:
        messages, size, ids = list[Message](), 0, set(wanted.ids)
        async for record, message in self._mailbox(caller):
            if message.id in ids and (size := size + len(record.data)) <= limits.MESSAGE_BYTES:
                messages.append(message)
        return Messages(messages=tuple(messages))

    async def dismiss(self, _: str, more: Dismissed) -> None:
        subject = self._link.subjects.dismissed()
        async with self._dismissing:
            stored = await streams.last_from_leader(self._link, Stream.DIRECTORY, subject)
            before = msgspec.json.decode(stored, type=Dismissed).digests if stored else ()
            digests = tuple(dict.fromkeys((*before, *more.digests)))[-_DISMISSALS:]
            await streams.store(self._link, subject, msgspec.json.encode(Dismissed(digests=digests)))


SERVICE = NeedsService
