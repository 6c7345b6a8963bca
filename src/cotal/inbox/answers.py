"""Which of the messages that a peer was shown are still unanswered. `wire/answers.py` says which one a DM answers."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cotal.features.receipts.contract import CLOSING_CHARS, Mark
from cotal.features.tasks.contract import Owed
from cotal.inbox.recent import remember
from cotal.wire.answers import OpenMessage, is_question
from cotal.wire.authority import is_from_cotal, speaks_for_user
from cotal.wire.messages import Message, Sender
from cotal.wire.names import name_key
from cotal.wire.runs import is_run

# open: a DM that nobody waits on.   mention: a post that names us.   The rest are requests:
# owed: this turn has it in hand.    replied: we answered before the turn's first work.    asked: we asked about it.
# parked: an earlier turn left it open.
# answered: we gave a result.   followed_up: its requester has written since, so it may have been none.
Standing = Literal["open", "mention", "owed", "replied", "asked", "parked", "answered", "followed_up"]
# reply, early, question: our message names it.   word: any message to its source.
# follow_up: its requester wrote again.   news: something came that we waited for, or a person began a turn.
AnswerEvent = Literal["reply", "early", "question", "word", "work", "turn_over", "follow_up", "news"]
Verdict = Literal["answered", "unanswered", "reopened", "concluded"]
Row = dict[AnswerEvent, tuple[Standing | None, Verdict | None]]

_REPLIES: Row = {"reply": ("answered", None), "early": ("replied", None), "question": ("asked", None)}
_TAKEN_UP: Row = {"follow_up": ("owed", "reopened"), "news": ("owed", "reopened")}

# The next standing (None forgets the message), and the receipt to write. The registry sees a `replyTo` for itself.
TRANSITIONS: dict[Standing, Row] = {
    "open": {"reply": (None, None)},
    "mention": {"reply": (None, None), "word": (None, "answered")},
    "owed": _REPLIES | _TAKEN_UP | {"turn_over": ("parked", "unanswered")},
    "replied": _REPLIES | {"work": ("owed", "reopened"), "turn_over": ("answered", "concluded")},
    "asked": _REPLIES | _TAKEN_UP | {"work": ("owed", "reopened"), "turn_over": ("parked", None)},
    "parked": _REPLIES | _TAKEN_UP,
    "answered": {"follow_up": ("followed_up", None)},
    "followed_up": {"work": ("owed", "reopened"), "turn_over": (None, None)},
}

_IN_HAND = ("open", "owed", "asked")
_MENTIONS = "#"  # they are kept together, where DMs are kept by their sender's id
_REMEMBERED = 256  # sources, and messages from each
_LINKED = 32  # how many of a peer's latest messages a DM may answer without naming one


class _Tracked(Struct, eq=False):
    message: OpenMessage
    source: str
    channel: str | None
    linkable: bool  # a DM to its sender may answer it without naming it
    standing: Standing
    last_reply: str = ""  # the id of our last DM that named it


class AnswerTracker:
    def __init__(self) -> None:
        self.has_worked = False  # in this turn
        self._by_source: dict[str, dict[str, _Tracked]] = {}
        self._senders: dict[str, Sender] = {}
        self._requests: dict[_Tracked, None] = {}  # so that a turn's events need not look at every message
        self._awaited: dict[str, int] = {}  # peers and @roles that have not written back, with the turn that asked
        self._turns = 0
        self._last_end: tuple[str, str] | None = None  # the cause and the closing words

    # Events. Those that can change a receipt return the marks to write.

    def shown(self, message: Message, *, links: bool = True) -> list[Mark]:
        """Notes a DM, role request or mention that was read. Without `links`, only a reply that names it answers it."""
        sender, channel, request = message.sender, message.channel, message.wants_reply
        marks = [] if request else self._heard(message)
        if not channel:
            remember(self._senders, sender.id, sender, _REMEMBERED)
        is_result = message.context_id and message.reply_to == message.context_id and message.interim != "question"
        from_run = is_run(sender.name) and not message.task
        linkable = links and (message.wake or request) and not (channel or is_result or from_run)
        if message.id and not is_from_cotal(message) and (linkable or request or channel):
            standing: Standing = "mention" if channel else "owed" if request else "open"
            self._track(
                _Tracked(OpenMessage.of(message), _MENTIONS if channel else sender.id, channel, linkable, standing)
            )
        return marks

    def _heard(self, message: Message) -> list[Mark]:
        """Takes up the requests that a message lets us go on with."""
        sender = message.sender
        awaited = [self._awaited.pop(source, None) is not None for source in (sender.id, f"@{sender.role}")]
        if not message.wake:
            return []
        from_above = speaks_for_user(sender.id) or (is_from_cotal(message) and not message.task)
        theirs = [one for one in self._requests if one.source == sender.id]
        unanswered = [one for one in theirs if one.standing != "answered"]
        # A follow-up concerns the task that it replies about, else what is in hand, or set aside, or was answered last.
        followed = (
            [one for one in unanswered if one.last_reply == message.reply_to]
            or [one for one in unanswered if one.standing != "parked"]
            or unanswered
            or theirs[-1:]
        )
        others = [one for one in self._requests if one.source != sender.id]
        is_news = any(awaited) or from_above or message.reply_to
        return self._advance("follow_up", followed) + self._advance("news", others if is_news else [])

    def recalled(self, owed: Owed) -> list[Mark]:
        """Notes a task from before this connector began. A prompt is in hand from the host's first turn on."""
        message = owed.message
        if not (message.shown or owed.unread_prompt) or message.id in self._by_source.get(message.sender.id, {}):
            return []
        standing: Standing = "owed" if owed.unread_prompt else "parked"
        one = _Tracked(replace(message, shown=True), message.sender.id, None, True, standing, owed.last_reply or "")
        self._track(one)
        if not owed.unread_prompt:
            return []
        ended = self._advance("turn_over", [one], *self._last_end) if self._last_end else []
        return [Mark(id=message.id, sender=message.sender.id, state="shown"), *ended]

    def _track(self, one: _Tracked) -> None:
        self.forget(one.source, one.message.id)
        messages = self._by_source.pop(one.source, {})
        remember(messages, one.message.id, one, _REMEMBERED)
        remember(self._by_source, one.source, messages, _REMEMBERED)
        if one.message.request and not one.channel:
            for answered in [old for old in self._requests if old.standing == "answered" and old.source == one.source]:
                self.forget(answered.source, answered.message.id)
            remember(self._requests, one, None, _REMEMBERED)

    def forget(self, source: str, id: str) -> None:
        if one := self._by_source.get(source, {}).pop(id, None):
            self._requests.pop(one, None)

    def sent(self, ours: Message) -> list[Mark]:
        """Notes a message of our own, once it is stored."""
        theirs = self._from(ours.to or "", _MENTIONS)
        named = [one for one in theirs if one.message.id == ours.reply_to]
        mentions = [
            one for one in theirs if one.channel and (one.channel == ours.channel or one.message.sender.id == ours.to)
        ]
        if ours.wake and (ours.wants_reply or not named or is_question(ours.text)):
            for reader in ours.mention_ids if ours.channel else [ours.target]:
                remember(self._awaited, reader, self._turns, _REMEMBERED)
        for one in named:
            one.last_reply = ours.id
        marks = [] if ours.interim == "acknowledgement" else self._advance(ours.interim or "reply", named)
        return marks + self._advance("word", [mention for mention in mentions if mention not in named])

    def typed(self) -> list[Mark]:
        """Notes a turn that no mail began."""
        return self._advance("news", list(self._requests))

    def worked(self) -> list[Mark]:
        """Notes a tool call other than talk."""
        self.has_worked = True
        return self._advance("work", list(self._requests))

    def turn_over(self, cause: str, closing_words: str = "") -> list[Mark]:
        """Notes that the turn has ended. `cause` tells the senders of the requests that it left unanswered why."""
        self._last_end = cause, closing_words.strip()[-CLOSING_CHARS:]
        marks = self._advance("turn_over", list(self._requests), *self._last_end)
        self.has_worked, self._turns = False, self._turns + 1
        return marks

    def _advance(
        self, event: AnswerEvent, tracked: list[_Tracked], cause: str | None = None, words: str = ""
    ) -> list[Mark]:
        marks = []
        for one in tracked:
            standing, verdict = TRANSITIONS[one.standing].get(event, (one.standing, None))
            if standing:
                one.standing = standing
            else:
                self.forget(one.source, one.message.id)
            if verdict:
                mark = Mark(id=one.message.id, sender=one.message.sender.id, state=verdict, last_reply=one.last_reply)
                if verdict == "unanswered":
                    asked = (peer for peer, turn in self._awaited.items() if turn == self._turns and peer != one.source)
                    mark = replace(mark, cause=cause, closing_words=words or None, waits_on=next(asked, None))
                marks.append(replace(mark, unprompted=True) if event == "news" else mark)
        return marks

    def _from(self, *sources: str) -> list[_Tracked]:
        return [one for source in sources for one in self._by_source.get(source, {}).values()]

    # Questions

    def unanswered(self, peer: str | None = None, *, named: str | None = None) -> list[OpenMessage]:
        """Returns the DMs and role requests from one peer, or all, that a DM could answer, oldest first.

        Requests that earlier turns set aside count only while there is nothing else, or when they are `named`.
        """
        if named:
            found = (messages.get(named) for messages in self._by_source.values())
            return [one.message for one in found if one and not one.channel and one.standing != "answered"]
        linkable = [
            one
            for source in ([peer] if peer else self._by_source)
            for one in list(self._by_source.get(source, {}).values())[-_LINKED:]
            if one.linkable
        ]
        wanted = _IN_HAND if any(one.standing in _IN_HAND for one in linkable) else ("parked",)
        return [one.message for one in linkable if one.standing in wanted]

    def senders_named(self, name: str, unread: Iterable[Message]) -> list[str]:
        """Returns the ids of those with this name or id who have sent us a DM or a role request."""
        senders = self._senders | {message.sender.id: message.sender for message in unread if not message.channel}
        return [id for id, sender in senders.items() if id == name or name_key(sender.name) == name_key(name)]
