"""The part of a peer's state machine that concerns only mail. `state.py` adds the host, its turns and presence."""

import math
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from cotal.features.receipts.contract import LoopReport, Mark
from cotal.features.tasks.contract import Owed
from cotal.inbox.answers import AnswerTracker
from cotal.inbox.inbox import Inbox
from cotal.inbox.loops import LoopCounter
from cotal.inbox.mail import Mail
from cotal.wire.authority import is_from_cotal
from cotal.wire.messages import Message
from cotal.wire.presence import Attention, ChannelMode
from cotal.wire.runs import CLOSING_CHARS, TurnStatus, Yield, is_run, is_turn

# Who reads the mail.   program: it calls `receive`, and has no turns.   polling: a model that cannot be woken.
# woken: a model that can be woken when idle.   steered: one that can also be reached in the middle of a turn.
ReaderKind = Literal["program", "polling", "woken", "steered"]


class Acknowledge(NamedTuple):
    mails: list[Mail]
    requeue: bool = False  # another holder of the role may have them


Action = Acknowledge | Mark | LoopReport | Yield


class PeerClock(NamedTuple):
    now: Callable[[], int]  # epoch milliseconds
    steady: Callable[[], float]  # seconds
    chance: Callable[[], float]  # from 0 to 1, to spread out retries


class MailState:
    def __init__(self, inbox: Inbox, reader: ReaderKind, changed: Callable[[], None], clock: PeerClock) -> None:
        self.inbox = inbox
        self.reader = reader
        self.answers = AnswerTracker()
        self.workflow_turns: dict[str, Message] = {}  # shown and not yet yielded, oldest first
        self.drained_at: int | None = None
        self._changed = changed
        self._clock = clock
        self._actions: list[Action] = []
        self._loops = LoopCounter()
        self._unacknowledged_turns: dict[str, Mail] = {}
        self._next_expiry = math.inf
        self._head_moved_at = 0  # when the oldest automatic delivery last left the inbox

    # Mail coming and going

    def arrived(self, mail: Mail) -> Mail | None:
        """Takes in a message. Returns the mail that it is, or repeats, or None if it can be acknowledged at once."""
        if mail.expires_at <= mail.received:
            self.mark(mail, "expired")
            return None
        self._next_expiry = min(self._next_expiry, mail.expires_at)
        if kept := self.inbox.add(mail):
            self._changed()
        elif self.inbox.treatment(mail).route == "drop":
            self.mark(mail, "undeliverable", f"has muted #{mail.channel}")
        return kept

    def sent(self, message: Message) -> None:
        """Notes a message of our own, once it is stored."""
        self._loops.spoke()
        self._emit(*self.answers.sent(message))

    def handed_over(self, mail: Mail) -> None:
        """Notes that a program has a message. Its plain DMs answer only requests, since it has `reply` for the rest."""
        if mail.arrival in ("directed", "mention"):
            self.answers.shown(mail.message, links=mail.message.wants_reply)
        if mail.message.task and mail.message.wants_reply:  # the board must know who has it before it is closed
            self.mark(mail, "shown")

    def recalled(self, owed: Iterable[Owed]) -> None:
        """Takes up the tasks that the board says this peer was given before its connector started."""
        for task in owed:
            self._emit(*self.answers.recalled(task))

    def read(self, mail: Mail) -> None:
        """Clears a message that a program, or a command in the agent's shell, has dealt with."""
        self._shown(self.inbox.clear([mail]), mail)

    def _shown(self, mails: list[Mail], head: Mail | None) -> None:
        """Records and acknowledges mail that the inbox has cleared. `head` is the automatic one that was oldest."""
        for mail in mails:
            if mail.arrival in ("directed", "mention") and self.reader != "program":
                self._emit(*self.answers.shown(mail.message))
            if is_turn(mail.message):  # it stays on the broker until its run knows how it ended
                self.workflow_turns[mail.message.id] = mail.message
                self._unacknowledged_turns[mail.message.id] = mail
            if self.reader != "program":  # a program bounds its own rounds
                self._loops.read(mail, self._clock.steady())
            self.mark(mail, "shown")
        if mails:
            self.drained_at = self._clock.now()
            self._head_moved_at = self.drained_at if head in mails else self._head_moved_at
        self._acknowledge([mail for mail in mails if not is_turn(mail.message)])

    def drop(self, unwanted: Callable[[Mail], bool]) -> None:
        """Acknowledges mail that will not be shown after all."""
        dropped = self.inbox.discard(unwanted)
        for mail in dropped:
            self.mark(mail, "undeliverable", f"has muted or left #{mail.channel}" if mail.channel else "withdrawn")
        self._acknowledge(dropped)

    def return_role_requests(self) -> None:
        """Lets another holder of our role have the requests that we have not shown."""
        if unshown := self.inbox.discard(lambda mail: mail.message.kind == "anycast" and not mail.offset):
            self._emit(Acknowledge(unshown, requeue=True))

    def mark(self, mail: Mail, state: Literal["shown", "expired", "undeliverable"], cause: str | None = None) -> None:
        """Writes a receipt, if the mail is of a kind that has one."""
        message = mail.message
        if mail.arrival in ("directed", "mention") and not is_from_cotal(message):
            self._emit(Mark(id=message.id, sender=message.sender.id, state=state, cause=cause))

    def end_workflow_turns(self, status: TurnStatus, note: str | None = None, closing_words: str = "") -> None:
        """Yields each turn of a workflow that the model was shown."""
        turns, self.workflow_turns = self.workflow_turns, {}
        words = closing_words[-CLOSING_CHARS:]
        for id, turn in turns.items():
            self._emit(Yield(run_id=turn.sender.name, turn=id, status=status, note=note, closing_words=words))

    def workflow_turn_settled(self, turn: str) -> None:
        """Acknowledges a turn that its run needs no more word on."""
        if mail := self._unacknowledged_turns.pop(turn, None):
            self._acknowledge([mail])

    def withdrawn(self, message_id: str, requester: str | None = None) -> None:
        """Takes back the request that brought a task of `requester`, or else a run's turn or question."""

        def is_withdrawn(mail: Mail) -> bool:
            sender = mail.message.sender
            return mail.message.id == message_id and (sender.id == requester or is_run(sender.name))

        self.drop(is_withdrawn)
        self.answers.forget(requester or "", message_id)
        self.workflow_turn_settled(message_id)

    # Attention

    def set_attention(self, attention: Attention) -> None:
        self.inbox.attention = attention
        self.drop(lambda mail: self.inbox.treatment(mail).route == "drop")

    def set_channel_mode(self, channel: str, mode: ChannelMode) -> None:
        self.inbox.set_channel_mode(channel, mode)
        self.set_attention(self.inbox.attention)

    # Actions

    def next_actions(self) -> list[Action]:
        """Returns what is to be done now. Call it again after a change, or after `actions_timeout()`."""
        if self._clock.now() >= self._next_expiry:
            self._expire()
        actions, self._actions = self._actions, []
        return actions

    def actions_timeout(self) -> float | None:
        """Returns the seconds until mail expires. It is at most a minute, since the clock may be set forward."""
        return None if self._next_expiry == math.inf else min(self._next_expiry - self._clock.now(), 60_000) / 1000

    def _expire(self) -> None:
        now = self._clock.now()
        expired = self.inbox.discard(lambda mail: mail.expires_at <= now)
        for mail in expired:
            self.mark(mail, "expired")
        ends = (mail.expires_at for mail in self.inbox.unread.values())
        self._next_expiry = max(min(ends, default=math.inf), now + 50)  # mail on a page is left to the host for now
        self._acknowledge(expired)

    def _acknowledge(self, mails: list[Mail]) -> None:
        self._actions += [Acknowledge(mails)] if mails else []
        self._changed()

    def _emit(self, *actions: Action) -> None:
        if actions:
            self._actions += actions
            self._changed()

    # Questions

    def hops(self) -> int:
        """Returns the loop count for the next message of our own."""
        if self.reader == "program":
            return 0
        return self._loops.next_hops([mail for mail in self.inbox.unread.values() if mail.leased], self._clock.steady())

    def stuck_seconds(self) -> float | None:
        """Returns how long the oldest automatic delivery has been first in line, or None if there is none."""
        oldest = min((mail.received for mail in self.inbox.automatic()), default=None)
        return None if oldest is None else (self._clock.now() - max(oldest, self._head_moved_at)) / 1000
