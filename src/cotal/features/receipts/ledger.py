"""The index's tables of directed mail and of the marks on it.

A mark can be indexed before its message, because they are on different streams. So the two are kept apart, and a
message's state is worked out when it is asked for.
"""

import contextlib
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from cotal.features.receipts.contract import CLOSING_CHARS, Marks
from cotal.mesh.streams import Record
from cotal.registry.principals import Principals
from cotal.wire import limits
from cotal.wire.authority import is_from_cotal
from cotal.wire.durations import DAY_MS, now_ms
from cotal.wire.messages import Message, admit
from cotal.wire.names import name_key
from cotal.wire.runs import without_framing
from cotal.wire.subjects import Stream, last_id, reader_of
from cotal.wire.text import one_line

_SCHEMA = """
-- `target` is an id or @role. `unread` only keeps look-ups short, and is cleared late. `watched` marks a request.
CREATE TABLE IF NOT EXISTS mail (
    row INTEGER PRIMARY KEY, stream TEXT, seq INTEGER, id TEXT, sender TEXT, target TEXT, channel TEXT, ms INTEGER,
    expires INTEGER, wakes INTEGER, reaches INTEGER, gist TEXT, unread INTEGER, watched INTEGER
);
CREATE INDEX IF NOT EXISTS mail_by_sender ON mail (sender);
CREATE INDEX IF NOT EXISTS mail_by_target ON mail (target);
CREATE INDEX IF NOT EXISTS mail_by_both ON mail (sender, target);
-- SQLite takes the index that fits the most columns, and a look-up by id must take one of these.
CREATE INDEX IF NOT EXISTS mail_by_id_and_target ON mail (id, target);
CREATE INDEX IF NOT EXISTS mail_by_id ON mail (id, sender, target);
CREATE INDEX IF NOT EXISTS mail_unread ON mail (sender, target) WHERE unread;
-- `seq` is that of the DM which the mark stands for, if one does.
CREATE TABLE IF NOT EXISTS marks (
    id TEXT, sender TEXT, reader TEXT, state TEXT, role TEXT, ms INTEGER, cause TEXT, words TEXT, seq INTEGER,
    PRIMARY KEY (id, sender, reader, state)
) WITHOUT ROWID;
"""
# A mark counts only if it comes from someone the mail was for. A post's `replyTo` does not say whose mail it answers.
_ON_THIS_MAIL = (
    "marks.id = mail.id AND marks.sender IN (mail.sender, '') "
    "AND (marks.reader = mail.target OR marks.role = mail.target)"
)
# Mail that is older than the history has negative rows, so that it comes before all the rest.
_OLD_MAIL = (
    "INSERT INTO mail SELECT (SELECT coalesce(max(row), -(1 << 62)) + 1 FROM mail WHERE row < 0), "
    "?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, 1, 0 "
    "WHERE NOT EXISTS (SELECT 1 FROM mail WHERE id = ?3 AND sender = ?4 AND target = ?5)"
)
_COLUMNS = "row, seq, id, sender, target, channel, ms, expires, reaches, gist, watched"
_LATEST = (1 << 63) - 1


class DirectedMail(NamedTuple):
    """One message, for one of its readers."""

    row: int
    seq: int
    id: str
    sender: str
    target: str
    channel: str | None
    ms: int
    expires: int | None
    reaches: bool  # False for a mention of someone who does not read the channel
    gist: str
    watched: bool  # it is a request


class UnreadGroup(NamedTuple):
    oldest: DirectedMail
    size: int
    newest_ms: int
    wakes: bool
    expires: int | None  # the first that will


class StoredMark(NamedTuple):
    reader: str
    ms: int
    cause: str | None
    words: str | None
    seq: int | None


def _rows(stream: Stream, record: Record, message: Message, targets: dict[str, bool]) -> list[tuple[object, ...]]:
    """Gives the columns from `stream` to `gist`, once for each reader."""
    expires = message.expires_at and max(1, min(message.expires_at, _LATEST))
    where, what = (stream, record.seq, message.id, message.sender.id), (message.channel, record.ms, expires)
    gist = one_line(without_framing(message), 60)
    return [(*where, target, *what, message.wake, reaches, gist) for target, reaches in targets.items()]


class MailLedger:
    """Writes and queries those tables. Its methods run on the index's thread."""

    def __init__(self, principals: Principals) -> None:
        self._principals = principals

    def create(self, db: sqlite3.Connection) -> None:
        self.db = db
        db.executescript(_SCHEMA)

    def _role(self, reader: str) -> str | None:
        role = self._principals.sender(reader).role
        return role and f"@{role}"

    def _targets(self, message: Message) -> dict[str, bool]:
        """Gives each reader that the message is directed at, and whether it can get there."""
        if message.channel is None:
            return {message.target: True}
        named = (self._principals.by_name.get(name_key(name)) for name in message.mentions[: limits.MENTIONS])
        missed = {entry.id: False for entry in named if entry and entry.id != message.sender.id}
        return missed | {id: True for id in message.mention_ids[: limits.MENTIONS] if id in self._principals.by_id}

    def add(self, stream: Stream, posts: Sequence[tuple[Record, Message]]) -> None:
        if stream is Stream.TRANSCRIPT:
            return
        mail, marks = list[tuple[object, ...]](), list[tuple[object, ...]]()
        for record, message in posts:
            sender = message.sender.id
            if message.reply_to and not (message.to_service or message.interim or is_from_cotal(message)):
                about = (message.reply_to, message.to or "", sender, "answered", self._role(sender))
                marks.append((*about, record.ms, None, None, message.to and record.seq))
            if message.id and not is_from_cotal(message) and (message.mentions or not message.channel):
                watched = message.wants_reply and not message.channel
                mail += [(*row, watched) for row in _rows(stream, record, message, self._targets(message))]
        self.db.executemany("INSERT INTO mail VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1, ?)", mail)
        self._insert_marks(marks)

    def add_old_mail(self, queue: Stream, page: Sequence[Record]) -> None:
        """Keeps track of unread mail whose copy has left the history, until the next cut."""
        for record in page:
            message = admit(record.subject, record.data)
            if message and message.id and not is_from_cotal(message):
                self.db.executemany(_OLD_MAIL, _rows(queue, record, message, {reader_of(record.subject): True}))

    def add_marks(self, page: Sequence[Record]) -> None:
        for record in page:
            reader, ms = last_id(record.subject), record.ms
            role = self._role(reader)
            with contextlib.suppress(ValueError, RecursionError):  # garbage says nothing about anyone's mail
                said = msgspec.json.decode(record.data, type=Marks)
                self._insert_marks(
                    [
                        (
                            *(mark.id, mark.sender, reader, mark.state, role, ms),
                            *(mark.cause and one_line(mark.cause), (mark.closing_words or "")[:CLOSING_CHARS], None),
                        )
                        for mark in said.marks
                    ]
                )

    def _insert_marks(self, marks: list[tuple[object, ...]]) -> None:
        self.db.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", marks)

    def forget_before(self, stream: Stream, seq: int) -> None:
        gone = "FROM mail WHERE stream = ? AND seq < ?"
        self.db.execute(f"DELETE FROM marks WHERE (id, sender) IN (SELECT id, sender {gone})", (stream, seq))
        self.db.execute(f"DELETE {gone}", (stream, seq))
        self.db.execute("DELETE FROM mail WHERE row < 0")  # what is still unread is added again
        self.db.execute("DELETE FROM marks WHERE ms < ?", (now_ms() - (limits.HISTORY_DAYS + 2) * DAY_MS,))

    def items(self, where: str, values: Sequence[object] = ()) -> list[DirectedMail]:
        return [DirectedMail(*row) for row in self.db.execute(f"SELECT {_COLUMNS} FROM mail WHERE {where}", values)]

    def marks(self, item: DirectedMail) -> dict[str, StoredMark]:
        """Gives the first mark of each state."""
        rows = self.db.execute(
            "SELECT state, reader, marks.ms, cause, words, marks.seq "
            f"FROM mail CROSS JOIN marks ON {_ON_THIS_MAIL} WHERE row = ? ORDER BY marks.ms DESC",
            (item.row,),
        )
        return {state: StoredMark(*mark) for state, *mark in rows}

    def message(self, reader: str, sender: str, id: str) -> Message | None:
        """Finds a DM, looking at the newest first."""
        rows = self.db.execute(
            "SELECT subject, data FROM messages WHERE stream = ? AND target = ? AND sender = ? ORDER BY seq DESC",
            (Stream.ARCHIVE, reader, sender),
        )
        return next((message for row in rows if (message := admit(*row)) and message.id == id), None)

    def settle(self, where: str, values: Sequence[object]) -> None:
        """Clears `unread` on the mail that has been read."""
        marked = f"SELECT 1 FROM marks WHERE {_ON_THIS_MAIL} AND state IN ('shown', 'answered')"
        self.db.execute(
            f"UPDATE mail INDEXED BY mail_unread SET unread = 0 WHERE unread AND {where} AND EXISTS ({marked})", values
        )

    def unread(self, where: str, values: Sequence[object], now: int) -> list[UnreadGroup]:
        """Gives unread mail in groups that share a sender, a reader and a status."""
        dropped = f"EXISTS (SELECT 1 FROM marks WHERE {_ON_THIS_MAIL} AND state = 'undeliverable')"
        groups = self.db.execute(
            "SELECT min(row), count(*), max(ms), wakes, min(expires) FROM mail INDEXED BY mail_unread "
            f"WHERE unread AND {where} "
            f"GROUP BY sender, target, channel, wakes, reaches, coalesce(expires <= ?, 0), {dropped}",
            (*values, now),
        )
        return [UnreadGroup(self.items("row = ?", (row,))[0], *rest) for row, *rest in groups.fetchall()]
