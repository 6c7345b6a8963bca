"""The operator's unread mail, and the rows of "Needs you" that they have dismissed."""

from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.messages import Message, Sender

LOOP_NOTICE = "loop-"  # starts the id of the notice that loop control is holding an agent


class UnreadMail(Contract, frozen=True, kw_only=True):
    """One question, one notice, or all else that is unread from one sender in one place."""

    sender: Sender
    channel: str | None = None  # for mentions
    ids: tuple[str, ...]  # the oldest few hundred
    count: int
    sent: int  # of the oldest
    gist: str  # of the newest
    question: bool = False
    notice: bool = False  # from the mesh itself, so there is nobody to reply to


class Unread(Contract, frozen=True):
    mail: tuple[UnreadMail, ...] = ()


class MessageIds(Contract, frozen=True):
    ids: tuple[str, ...]


class Messages(Contract, frozen=True):
    messages: tuple[Message, ...] = ()  # oldest first, and as many as fit in a reply


class Dismissed(Contract, frozen=True):
    """Digests of rows, oldest first. All of them are one record in the directory, which any peer can read."""

    digests: tuple[str, ...] = ()


UNREAD = Command("registry", "unread", Nothing, Unread, "admin", "read", timeout=60)
PEEK = Command("registry", "peek", MessageIds, Messages, "admin", "read", timeout=60)  # they stay unread
DISMISS = Command("registry", "dismiss", Dismissed, Nothing, "admin")
