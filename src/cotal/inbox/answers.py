"""Which of the messages that a peer was shown are still unanswered. `wire/answers.py` says which one a DM answers."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from cotal.features.receipts.contract import CLOSING_CHARS, Mark
from cotal.inbox.recent import remember
from cotal.wire.answers import OpenMessage
from cotal.wire.authority import is_from_cotal
from cotal.wire.messages import Message, Sender
from cotal.wire.names import name_key
from cotal.wire.runs import is_run

# open: a DM that nobody waits on in this turn.   owed: a request that this turn was shown.
# acknowledged: a request that got a reply before the turn's first work, such as "on it".   reopened: work followed.
Standing = Literal["open", "mention", "owed", "acknowledged", "reopened"]
# reply: our message names it; an early one comes before the turn's first work.   word: any message to its source.
AnswerEvent = Literal["reply", "early_reply", "word", "work", "turn_over"]
Verdict = Literal["answered", "unanswered", "reopened", "concluded"]

# The next standing (None forgets the message), and the receipt to write. The registry sees a `replyTo` for itself.
TRANSITIONS: dict[Standing, dict[AnswerEvent, tuple[Standing | None, Verdict | None]]] = {
    "open": {"reply": (None, None), "early_reply": (None, None)},
    "mention": {"reply": (None, None), "early_reply": (None, None), "word": (None, "answered")},
    "owed": {"reply": (None, None), "early_reply": ("acknowledged", None), "turn_over": ("open", "unanswered")},
    "acknowledged": {"work": ("reopened", "reopened"), "turn_over": (None, None)},
    "reopened": {"word": (None, "concluded"), "turn_over": (None, "unanswered")},
}

_MENTIONS = "#"  # they are kept together, where DMs are kept by their sender's id
_REMEMBERED = 256  # sources, and messages from each
_LINKED = 32  # how many of a peer's latest messages a DM may answer without naming one


class _Tracked(Struct, eq=False):
    message: OpenMessage
    source: str
    channel: str | None
    linkable: bool  # a DM to its sender may answer it without naming it
    standing: Standing


class AnswerTracker:
    def __init__(self) -> None:
        self.awaited: dict[str, None] = {}  # the requests that this turn sent, until something comes back
        self._by_source: dict[str, dict[str, _Tracked]] = {}
        self._senders: dict[str, Sender] = {}
        self._requests: dict[_Tracked, None] = {}  # of this turn, so that its end need not look at every message
        self._worked = False  # in this turn

    # Events. Those that can change a receipt return the marks to write.

    def shown(self, message: Message, *, links: bool = True) -> None:
        """Notes a DM, role request or mention that was read. Without `links`, only a reply that names it answers it."""
        sender, channel, request = message.sender, message.channel, message.wants_reply
        if not channel:
            remember(self._senders, sender.id, sender, _REMEMBERED)
        closes_a_request = message.context_id is not None and message.reply_to == message.context_id
        linkable = links and (message.wake or request) and not (channel or closes_a_request or is_run(sender.name))
        if message.id and not is_from_cotal(message) and (linkable or request or channel):
            standing: Standing = "mention" if channel else "owed" if request else "open"
            source = _MENTIONS if channel else sender.id
            messages = self._by_source.pop(source, {})
            tracked = _Tracked(OpenMessage.of(message), source, channel, linkable, standing)
            remember(messages, message.id, tracked, _REMEMBERED)
            remember(self._by_source, source, messages, _REMEMBERED)
            if standing == "owed":
                remember(self._requests, tracked, None, _REMEMBERED)

    def sent(self, ours: Message) -> list[Mark]:
        """Notes a message of our own, once it is stored."""
        if ours.wants_reply:
            remember(self.awaited, ours.id, None, _REMEMBERED)
        theirs = self._from(ours.to or "", _MENTIONS)
        named = [one for one in theirs if one.message.id == ours.reply_to]
        mentions = [
            one for one in theirs if one.channel and (one.channel == ours.channel or one.message.sender.id == ours.to)
        ]
        reopened = [one for one in theirs if one.standing == "reopened" and ours.wake]
        if any(one.standing in ("owed", "reopened", "mention") for one in named):
            reopened = [one for one in reopened if one in named]
        addressed = reopened + [mention for mention in mentions if mention not in named]
        return self._advance("reply" if self._worked else "early_reply", named) + self._advance("word", addressed)

    def worked(self) -> list[Mark]:
        """Notes a tool call other than talk."""
        self._worked = True
        return self._advance("work", list(self._requests))

    def turn_over(self, cause: str, closing_words: str = "") -> list[Mark]:
        """Notes that the turn has ended. `cause` tells the senders of the requests that it left unanswered why."""
        requests, self._requests, self._worked = list(self._requests), {}, False
        self.awaited.clear()
        words = closing_words.strip()[-CLOSING_CHARS:].encode(errors="replace").decode() or None
        return self._advance("turn_over", requests, cause, words)

    def _advance(
        self, event: AnswerEvent, tracked: list[_Tracked], cause: str | None = None, words: str | None = None
    ) -> list[Mark]:
        marks = []
        for one in tracked:
            message = one.message
            standing, verdict = TRANSITIONS[one.standing].get(event, (one.standing, None))
            if standing:
                one.standing = standing
            else:
                self._by_source.get(one.source, {}).pop(message.id, None)
                self._requests.pop(one, None)
            if verdict:
                sender = message.sender.id
                marks.append(Mark(id=message.id, sender=sender, state=verdict, cause=cause, closing_words=words))
        return marks

    def _from(self, *sources: str) -> list[_Tracked]:
        return [one for source in sources for one in self._by_source.get(source, {}).values()]

    # Questions

    def unanswered(self, peer: str | None = None) -> list[OpenMessage]:
        """Returns the DMs and role requests from one peer, or all, that a DM could answer, oldest first."""
        return [
            one.message
            for source in ([peer] if peer else self._by_source)
            for one in list(self._by_source.get(source, {}).values())[-_LINKED:]
            if one.linkable and one.standing in ("open", "owed")
        ]

    def senders_named(self, name: str, unread: Iterable[Message]) -> list[str]:
        """Returns the ids of those with this name or id who have sent us a DM or a role request."""
        senders = self._senders | {message.sender.id: message.sender for message in unread if not message.channel}
        return [id for id, sender in senders.items() if id == name or name_key(sender.name) == name_key(name)]
