"""What became of directed mail: the marks that readers write, and the commands that tell senders and the operator."""

from typing import Literal

from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.durations import time_since
from cotal.wire.messages import Work
from cotal.wire.text import one_line, plural

State = Literal["stored", "shown", "answered", "expired", "undeliverable"]

CLOSING_CHARS = 8_000
ENDED_TURN = "ended its turn without answering"


class Mark(Contract, frozen=True):
    """A reader's word on one message.

    `unanswered` says that a turn which had a request in hand is over, and `reopened` that one has taken it up again.
    `concluded` says that a reply which came before any work was the answer, since no work followed.
    """

    id: str
    sender: str
    state: Literal["shown", "answered", "expired", "undeliverable", "unanswered", "reopened", "concluded"]
    cause: str | None = None
    closing_words: str | None = None
    last_reply: str | None = None  # the id of the reader's last reply to it before this, or ""
    waits_on: str | None = None  # a peer or @role that the turn wrote to, and has not heard from
    unprompted: bool = False  # it was reopened without a word from its sender
    work: Work | None = None


class Marks(Contract, frozen=True):
    """One record of the receipt stream. Its subject names the reader."""

    marks: tuple[Mark, ...]
    session: str | None = None  # a new one knows nothing of the requests that the last had read


class Receipt(Contract, frozen=True):
    id: str
    sender: str  # a name
    to: str  # a name, or @role
    kind: Literal["dm", "anycast", "mention"]
    state: State
    sent: int  # epoch milliseconds
    since: int  # when it reached this state
    gist: str
    awaited: bool = False  # a request whose sender still waits for the answer
    reader: str | None = None  # the holder who took a role request
    cause: str | None = None  # why it is not further along
    closing_words: str | None = None  # only for the reader's parent and the operator


class ReceiptQuery(Contract, frozen=True):
    """Asks for the newest `limit` receipts. An agent gets only the mail that it sent."""

    id: str | None = None
    to: str | None = None  # a name, or @role
    sender: str | None = None  # a name
    limit: int = 20


class Receipts(Contract, frozen=True):
    receipts: tuple[Receipt, ...] = ()  # oldest first


class Stuck(Contract, frozen=True):
    """All the unread mail from one sender to one reader that has the same status."""

    sender: str
    to: str
    state: Literal["stored", "expired", "undeliverable"]
    count: int
    id: str  # of the oldest
    sent: int
    cause: str


class StuckQuery(Contract, frozen=True):
    to: str | None = None
    lost_since: int | None = None  # also list mail sent since then that has expired or cannot be delivered


class StuckMail(Contract, frozen=True):
    stuck: tuple[Stuck, ...] = ()
    again: int | None = None  # milliseconds until it is worth asking again; None when nothing is unread


class Collected(Contract, frozen=True):
    id: str  # of a DM in the caller's own mailbox
    sender: str


class ReadMessages(Contract, frozen=True):
    ids: tuple[str, ...]  # of DMs and mentions in the caller's own mailbox


class Notice(Contract, frozen=True, kw_only=True):
    id: str  # of a DM that the caller sent
    to: str  # an id


class LoopReport(Contract, frozen=True):
    peers: tuple[str, ...]  # ids
    turns: int


RECEIPTS = Command("registry", "receipts", ReceiptQuery, Receipts, "peer", "read", timeout=60)
STUCK = Command("registry", "stuck", StuckQuery, StuckMail, "peer", "read", timeout=60)
COLLECT_REPLY = Command("registry", "collect-reply", Collected, Nothing, "peer")  # marks it as read
MARK_READ = Command("registry", "mark-read", ReadMessages, Nothing, "admin")  # for mail that a person read in a view
WITHDRAW_NOTICE = Command("registry", "withdraw-notice", Notice, Nothing, "peer")  # only a manager may
REPORT_LOOP = Command("registry", "report-loop", LoopReport, Nothing, "peer")


def standing(receipt: Receipt, now: int) -> str:
    """Says in words how far a message has got, such as "stored, not shown for 2m (offline)"."""
    elapsed = time_since(receipt.since, now)
    by = f" {'to' if receipt.state == 'shown' else 'by'} {one_line(receipt.reader)}" if receipt.reader else ""
    state = f"stored, not shown for {elapsed}" if receipt.state == "stored" else f"{receipt.state}{by} {elapsed} ago"
    return state + (f" ({receipt.cause})" if receipt.cause else "")


def stuck_line(stuck: Stuck, now: int) -> str:
    waited = f"stored, not shown for {time_since(stuck.sent, now)}" if stuck.state == "stored" else stuck.state
    return f"{plural(stuck.count, 'message')} to {one_line(stuck.to)}: {waited} ({stuck.cause})"
