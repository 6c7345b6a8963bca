"""The one rule for what a DM answers.

A reply answers exactly the message that its writer chose. A plain DM answers only one that its writer was shown.
"""

import re
from collections.abc import Iterable
from typing import Literal

from cotal.wire.commands import Contract
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft, Interim, Message, Sender
from cotal.wire.names import quote
from cotal.wire.text import one_line

NOTHING = "none"  # as `reply_to`, for a DM that is to answer nothing

_QUESTION = re.compile(r"""[^\s?][?\uff1f]+["')*_\u201d]*(\s|$)|\uff1f""")
_QUESTION_CHARS = 300  # at the end of a text, where a report's own rhetoric is over
_ACKNOWLEDGEMENT = re.compile(
    r"\W*((ok(ay)?|sure|thanks|yes)\W+)*(on it|will do|got it|understood|acknowledged|working on"
    r"|starting( now| on|\W*$)"
    r"|looking (into|at|now)|(i'?m|i am) (on it|working|starting|looking)|i('?ll| will) (start|look|take|get|check|do)"
    r"|let me (look|check|see|start)|one (moment|sec))\b[^:\d]{0,60}",
    re.IGNORECASE,
)


class OpenMessage(Contract, frozen=True):
    """A DM or role request that its reader has not answered."""

    id: str
    sender: Sender
    gist: str
    context_id: str | None = None  # plain DMs from one peer are one conversation, and each request is one of its own
    request: bool = False  # its sender waits to be woken by the answer
    shown: bool = True
    reader: Literal["program", "model", "model_before_work"] = "program"  # a program's reply is always its result

    @classmethod
    def of(cls, message: Message) -> "OpenMessage":
        return cls(
            id=message.id,
            sender=message.sender,
            gist=one_line(message.text, 60),
            context_id=message.context_id,
            request=message.wants_reply,
        )


def link(draft: Draft, reader: str, waiting: Iterable[OpenMessage]) -> tuple[str | None, str | None]:
    """Gives the `replyTo` and `contextId` of a DM to `reader`, whose writer has these messages open.

    A DM that wakes nobody never answers a request, or its requester would sleep on.
    """
    if draft.reply_to == NOTHING:
        return None, None
    if draft.reply_to:
        return _chosen(draft, reader, [message for message in waiting if message.id == draft.reply_to])
    if draft.wants_reply:  # it opens a conversation of its own
        return None, None
    seen = [m for m in waiting if m.sender.id == reader and m.shown and (draft.wake or not m.request)]
    seen = [message for message in seen if message.request] or seen  # a follow-up belongs to its request
    conversations = {message.context_id for message in seen}
    if len(conversations) > 1 and draft.choose_with:
        raise CotalError(
            f"Nothing was sent: {seen[0].sender.name} has messages waiting in more than one conversation, "
            f"so pass {draft.choose_with} with one of {listed(seen)}; or {NOTHING}."
        )
    return (seen[0].id, seen[0].context_id) if len(conversations) == 1 else (None, None)


def is_question(text: str) -> bool:
    return _QUESTION.search(text[-_QUESTION_CHARS:]) is not None


def interim(draft: Draft, request: OpenMessage) -> Interim | None:
    """Says why a model's reply leaves a request open, if it does.

    The words can only keep a request open, and its requester gets them in any case. So a wrong guess loses nothing.
    """
    if request.reader == "program":
        return None
    if draft.wants_reply or is_question(draft.text):
        return "question"
    if _ACKNOWLEDGEMENT.fullmatch(draft.text.strip()):
        return "acknowledgement"
    return "early" if request.reader == "model_before_work" else None


def _chosen(draft: Draft, reader: str, named: list[OpenMessage]) -> tuple[str | None, str | None]:
    if theirs := next((message for message in named if message.sender.id == reader), None):
        return None if theirs.request and not draft.wake else theirs.id, theirs.context_id
    if named:
        raise CotalError(f"Message {quote(named[0].id)} came from {named[0].sender.name}: answer it there.")
    return draft.reply_to, None  # it was answered already, or is too old to be remembered


def listed(messages: Iterable[OpenMessage]) -> str:
    return "; ".join(f'{one_line(message.id)} ("{message.gist}")' for message in messages)
