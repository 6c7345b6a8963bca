"""One peer as a state machine with no I/O: events go in as method calls, and actions come out.

Every event ends by calling `changed`. The driver (`agent/`) then pulls what is to be done:

    next_actions()             acknowledge mail, write a receipt, report a loop, yield a workflow's turn
    next_wake(), next_page()   wake the host, or hand it a page of mail
    presence()                 what the roster should show

Wakes and presence follow from the state and not from the events, so one that is lost is simply made again. The tables
of transitions are in `turn.py`, `pages.py` and `answers.py`, and the events that concern only mail in `mail_state.py`.
`presence.py` holds what the roster shows. Nothing here may know of NATS, asyncio or any one host.
"""

import math
import time
from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from cotal.features.receipts.contract import ENDED_TURN, LoopReport
from cotal.inbox.failures import TEMPORARY, FailureKind, kind_of_text
from cotal.inbox.inbox import Inbox
from cotal.inbox.loops import is_work
from cotal.inbox.mail import Mail
from cotal.inbox.mail_state import Action, MailState, PeerClock, ReaderKind
from cotal.inbox.notices import carry_on, is_carry_on
from cotal.inbox.pages import PageEvent, PageTracker
from cotal.inbox.paging import Page, width
from cotal.inbox.presence import Activity, PresenceFacts
from cotal.inbox.turn import HostTurn, TurnEvent
from cotal.inbox.wakes import WakePolicy
from cotal.wire import limits
from cotal.wire.answers import OpenMessage
from cotal.wire.control import Woken
from cotal.wire.health import TURN_FAILED
from cotal.wire.messages import new_id
from cotal.wire.policy import Policy
from cotal.wire.presence import HOST_NOT_UNDERSTOOD, Card, Presence, Status
from cotal.wire.text import one_line

WAKE_NOT_CONFIRMED = "wake not confirmed"
QUEUED_SECONDS = 20  # an idle host that has not taken a page in by then never will
_VISIBLE_AFTER_ATTEMPTS = 4
_SMALLEST_RESULT = 1_500
_RESET_MARGIN_SECONDS = 5  # the provider's clock may be behind ours
_RETRIED_AFTER = " (it will be retried after %Y-%m-%d %H:%M UTC)"


class Wake(NamedTuple):
    text: str  # numbered, because hosts drop repeats; it holds nothing that a peer wrote
    mail: Mail  # the first of the mail that it is for


class PeerState(MailState):
    def __init__(
        self, card: Card, inbox: Inbox, reader: ReaderKind, changed: Callable[[], None], clock: PeerClock
    ) -> None:
        super().__init__(inbox, reader, changed, clock)
        self.turn = HostTurn()
        self.facts = PresenceFacts(card, clock.now())
        self.policy = Policy()
        self.listening = False  # a program is waiting for its next message
        self.paused = False
        self._awaits_approval = False
        self.result_bytes = limits.INBOX_BYTES  # how much of a tool's result the host is taken to show its model
        self._pages = PageTracker()
        self._wakes = WakePolicy()
        self._holds: set[str] = set()
        self._failure: str | None = None
        self._outlook = ""  # what the roster adds to a failure about the next attempt
        self._resets_at = 0  # when the usage limit that the last turn met is lifted
        self._tool: Activity | None = None  # the one that started last
        self._page_due: Literal["all", "urgent"] | None = None
        self._queued_until = math.inf
        self._wake_count = self._woke_at = 0

    # Events from the mesh, and from the agent itself

    def joined(self, card: Card, policy: Policy) -> None:
        self.facts.card, self.policy = replace(card, meta=self.facts.card.meta), policy
        self.inbox.loop_limit = policy.loop_limit

    def set_paused(self, paused: bool) -> None:
        self.paused = paused
        self._host_changed()

    def woken_by_operator(self, backlog: int) -> Woken:
        """Lets mail that loop control had stopped wake the host, and has a turn that failed go on."""
        looping, continued = self.inbox.looping(), self._failure is not None
        for mail in looping:
            mail.message = replace(mail.message, hops=0)
        self._loops.break_off()
        if continued and not self.turn.busy:
            self._carry_on("a failure")
        self._wakes.succeeded()
        self._resets_at = 0
        self._host_changed()
        return Woken(released=len(looping), unread=len(self.inbox.unread) + backlog, continued=continued)

    def declare(self, status: Status | None, activity: str | None) -> None:
        """Sets the status until the host's next event, and the activity until it is set again. None keeps either."""
        if activity is not None:
            self.facts.activity = one_line(activity, limits.ACTIVITY_CHARS) or None
        self.turn.declared = status or self.turn.declared
        self._host_changed()

    # Events from the host. `agent/session.py` says when an adapter reports each.

    def describe_host(self, name: str, model: str | None, conversation: str, pid: int) -> None:
        self.facts.describe_host(name, model, conversation, pid)
        self._changed()

    def used(self, tokens: int) -> None:
        self.facts.tokens = (self.facts.tokens or 0) + tokens or None
        self._changed()

    def conversation_lost(self) -> None:
        """Has all unread mail shown afresh, since the conversation may no longer hold any of it."""
        self.inbox.forget_kept()
        self.advance_pages("lost")

    def conversation_summarised(self) -> None:
        if any(mail.kept for mail in self.inbox.unread.values()):  # then a page on its way may only point to it
            self.conversation_lost()

    def conversation_started(self) -> None:
        self.conversation_lost()
        self.inbox.reset_attention()
        self.drop(lambda mail: is_carry_on(mail) or self.inbox.treatment(mail).route == "drop")
        self.facts.blank, self.facts.unfinished = True, False
        self.facts.activity = self._failure = None
        self._wakes.succeeded()
        self.advance("end")

    def turn_started(self) -> None:
        turn = self.turn
        if not turn.running:
            if not turn.requested:  # so a person began it
                self._emit(*self.answers.typed())
                self._loops.break_off()
            turn.requested, turn.halted, turn.closing_words = False, False, ""
        if not self._pages.at("entered"):  # a turn that the person began also gets mail that was too quiet to wake for
            self._page_due = "all"
        self._tool, self.facts.blank, self.facts.unfinished = None, False, True
        self.advance("start")

    def tool_started(self, tool: Activity) -> None:
        self._tool = tool
        if is_work(tool.details):
            self._loops.break_off()
            self._emit(*self.answers.worked())
        self.advance("progress")

    def blocked(self, dialog: Activity | None) -> None:
        dialog = dialog or self._tool
        if dialog != self.facts.dialog and not self._awaits_approval:
            self.facts.show_dialog(dialog, self._clock.now())
        self.advance("block")

    def approvals_changed(self, oldest: Activity | None) -> None:
        """Keeps the turn blocked for as long as any approval is open, even if a parallel tool makes progress."""
        self._awaits_approval = oldest is not None
        if oldest:
            self.facts.show_dialog(oldest, self._clock.now())
            self.advance("block")
        else:
            self.advance("progress" if self.turn.running else "end")

    def halts(self) -> bool:
        """Returns whether a pause ends the turn here. If so, the model is told to carry on once the pause is over."""
        if self.paused:
            self.turn.halted = True
            self._carry_on("a pause, which is now over")
        return self.paused

    def turn_ended(self, closing_words: str | None = None) -> None:
        self.advance_pages("turn_ended")
        self._queued_until = self._clock.steady() + QUEUED_SECONDS  # what is queued is about to start the next turn
        self._failure = None
        if not self.turn.halted:
            if closing_words is not None:
                self.turn.said(closing_words)
            self.end_workflow_turns("done", closing_words=self.turn.closing_words)
            self._close_turn(ENDED_TURN, self.turn.closing_words)
            self.facts.unfinished = False
        self.advance("end")

    def turn_failed(self, reason: str, kind: FailureKind | None = None, resets_at: int | None = None) -> None:
        self.advance_pages("lost")
        self._failure, self._outlook, self._resets_at = f"{TURN_FAILED}: {one_line(reason, 120)}", "", 0
        if self._wakes_host and (kind or kind_of_text(reason)) in TEMPORARY:
            self._outlook = " (it will be retried)"
            if resets_at and resets_at > self._clock.now():
                self._resets_at = resets_at
                self._outlook = time.strftime(_RETRIED_AFTER, time.gmtime(resets_at / 1000))
            self._carry_on("a rate limit or a network fault")
            self._wakes.met_outage(self._clock.steady(), self._clock.chance())
        else:
            self.end_workflow_turns("blocked", self._failure)
            self._wakes.failed(self._clock.steady())
        self._close_turn(self._failure + self._outlook)
        self.facts.fault = (None, None)  # so that its time is new also when it fails again in the same words
        self.advance("end")

    def misread(self, what: str) -> None:
        self._failure, self._outlook = self.facts.with_version(f"{HOST_NOT_UNDERSTOOD}: {one_line(what, 160)}"), ""
        self._host_changed()

    def interrupted(self) -> None:
        self.advance_pages("lost")
        if not self.turn.halted:
            self._close_turn("its turn was interrupted")
            self._wakes.failed(self._clock.steady())
            self.facts.unfinished = False
        self.advance("end")

    def hold(self, reason: str) -> None:
        self._holds.add(reason)
        self._host_changed()

    def lift(self, reason: str) -> None:
        self._holds.discard(reason)
        self._host_changed()

    def advance(self, event: TurnEvent) -> None:
        """Moves the turn to its next phase."""
        self.facts.active_at = self._clock.now()
        if event == "end":
            self._tool = self._page_due = None
        changed = self.turn.advance(event)
        if self._awaits_approval:
            self.turn.advance("block")
        if changed:
            self.facts.dialog = self.facts.dialog if self.turn.status == "waiting" else None
            self._host_changed()

    def _close_turn(self, cause: str, closing_words: str = "") -> None:
        self._emit(*self.answers.turn_over(cause, closing_words))
        self._loops.turn_ended()

    def _carry_on(self, cause: str) -> None:
        self.inbox.discard(lambda mail: is_carry_on(mail) and mail.kept is None)
        if not any(is_carry_on(mail) and mail.kept for mail in self.inbox.unread.values()):
            self.inbox.add(carry_on(self.facts.card.id, cause, self._clock.now()))
        self._changed()

    def _host_changed(self) -> None:
        self.facts.update(self.turn.status, fault := self.fault, self._clock.now())
        if fault or self.on_hold:
            self.return_role_requests()
        self._changed()

    # Pages

    def offer(self, size: int, *, mid_turn: bool = False, backlog: int = 0) -> Page | None:
        """Leases a page of at most `size` bytes. `backlog` counts the mail that is still on the broker."""
        page = None if self.paused else self.inbox.inject(size, beyond=0 if mid_turn else backlog, mid_turn=mid_turn)
        if page:
            self.inbox.lease(page)
        return page

    def returned(self, page: Page, key: Hashable) -> None:
        self._pages.add(key, page, "returned")

    def result_shown(self, text: str) -> None:
        """Checks what the host made of one of our results."""
        for key in self._pages.cut_in(text):
            self.cut(key, width(text))

    def cut(self, key: Hashable, shown: int = limits.INBOX_BYTES) -> None:
        """Gives back a page that the host shortened, and makes later pages smaller."""
        if key in self._pages.at("returned"):
            self.result_bytes = max(min(width(self._pages.text(key)), shown) // 2, _SMALLEST_RESULT)
            self.advance_pages("lost", [key])

    def kept(self, *, for_sure: bool) -> None:
        self.inbox.doubts_kept |= not for_sure
        self.advance_pages("kept")

    def advance_pages(self, event: PageEvent, keys: list[Hashable] | None = None) -> None:
        """Moves the pages with these keys, or all, to their next stage."""
        for page, outcome in self._pages.advance(event, keys):
            if outcome == "read" and page.is_probe:
                self.inbox.forget_kept()
                self._wakes.probe_answered()
                self.release(page)
            elif outcome == "read":
                self._page_due = self._page_due or "urgent"
                self.confirm(page)
            else:
                if outcome == "kept":
                    self.inbox.keep(page)
                self.release(page)

    def confirm(self, page: Page) -> None:
        """Clears the mail of a page that the model is known to have."""
        if self.turn.phase == "unreported":  # for loop control each read is then a turn, or the count could only rise
            self._loops.turn_ended()
        head = next(iter(self.inbox.automatic()), None)
        self._wakes.succeeded()
        self._failure = None
        self._shown(self.inbox.confirm(page), head)
        self._host_changed()

    def release(self, page: Page) -> None:
        """Lets the mail of a page that may not have reached the model be offered again."""
        self.inbox.release(page)
        self._host_changed()

    # What the driver pulls

    def next_actions(self) -> list[Action]:
        if self._wakes_host:
            self._notice_loop()
        return super().next_actions()

    def _notice_loop(self) -> None:
        looping = [mail for mail in self.inbox.looping() if not mail.leased]
        if not looping:
            self.facts.looping_since = None
        elif not self.turn.busy and self.facts.looping_since is None:  # a host in a turn is not waiting for a wake
            self.facts.looping_since = self._clock.now()
            senders = tuple(dict.fromkeys(mail.message.sender.id for mail in looping))
            self._actions.append(LoopReport(peers=senders, turns=self.inbox.loop_limit))

    def _waking(self) -> tuple[list[Mail], float]:
        """Returns the mail to wake the host for, and the seconds to wait first."""
        busy, steered = self.turn.busy, self.reader == "steered"
        if self.on_hold or (busy and not steered):
            return [], 0
        waking = self.inbox.waking(busy=busy)
        fresh = [mail for mail in waking if not mail.nudged]
        if busy or (steered and self.turn.phase == "unreported" and fresh and fresh[-1].arrival != "chatter"):
            return fresh, 0
        if self._wakes.exhausted and not any(mail.received > self._woke_at for mail in waking):
            return [], 0
        wait = self._wakes.due() - self._clock.steady()
        if self._failure and (to_reset := (self._resets_at - self._clock.now()) / 1000 + _RESET_MARGIN_SECONDS) > 0:
            wait = max(wait, min(to_reset, 60))  # a timer stands still while the machine sleeps
        return waking, wait

    def next_wake(self) -> Wake | None:
        """Returns the wake that is due now. Call it again after a change, or after `wake_timeout()`."""
        waking, wait = self._waking()
        if not waking or wait > 0:
            return None
        for mail in waking:
            mail.nudged = True
        if not self.turn.busy:
            self._wakes.woke(self._clock.steady())
        self._wake_count, self._woke_at, self.turn.requested = self._wake_count + 1, self._clock.now(), True
        self._host_changed()
        return Wake(f"cotal: new mail (wake {self._wake_count})", waking[0])

    def next_page(self, backlog: int = 0) -> tuple[str, Page] | None:
        """Takes the place of `next_wake` for a host that is handed its mail as input. Returns a key and a page.

        One page is queued at a time, as a host may take in only one for each request.
        """
        if not self.turn.busy:  # else a refused page waits for the turn's end: released, it would be sent again at once
            overdue = self._pages.at("queued") if self._clock.steady() >= self._queued_until else []
            self.advance_pages("lost", self._pages.at("refused") + overdue)
        due, self._page_due = self._page_due, None
        if self.next_wake():
            due = (due or "urgent") if self.turn.busy else "all"
        if not due or self.on_hold or self._pages.at("queued", "refused"):
            return None
        if not (page := self.offer(limits.INBOX_BYTES, mid_turn=due == "urgent", backlog=backlog)):
            return None
        self._pages.add(key := new_id(), page, "queued")
        self._queued_until = self._clock.steady() + QUEUED_SECONDS
        return key, page

    def wake_timeout(self) -> float | None:
        """Returns the seconds until a wake is due or a queued page is given up, if either is ahead."""
        waking, wait = self._waking()
        waits = [wait] if waking else []
        if self._pages.at("queued") and not self.turn.busy:
            waits.append(self._queued_until - self._clock.steady())
        return min(waits, default=None)

    def presence(self, backlog: int = 0) -> Presence:
        now, wakeable = self._clock.now(), self.reader != "polling"
        return self.facts.presence(self.inbox, now, backlog, wakeable=wakeable, stalls_after=self.policy.stalled_ms)

    # Questions

    @property
    def _wakes_host(self) -> bool:
        return self.reader in ("woken", "steered")

    @property
    def on_hold(self) -> bool:
        return self.paused or bool(self._holds)

    @property
    def fault(self) -> str | None:
        """Why mail is not reaching the model."""
        unconfirmed = self._wakes.attempts >= _VISIBLE_AFTER_ATTEMPTS and not self.turn.busy
        if self._failure:
            return self._failure + ("" if self.turn.status == "waiting" else self._outlook)
        return self.facts.with_version(WAKE_NOT_CONFIRMED) if unconfirmed else None

    def unanswered(self, peer: str, *, named: str | None = None) -> list[OpenMessage]:
        """Returns the messages that a DM to a peer could answer, each with how such a reply is to be judged."""
        waiting = self.answers.unanswered(peer, named=named)
        if self.reader == "program":
            return waiting
        early = self.turn.running and not self.answers.has_worked
        return [replace(message, reader="model_before_work" if early else "model") for message in waiting]

    def is_free(self) -> bool:
        """Returns whether to take a role request now. A model that cannot be woken takes one only by asking."""
        waits = self.listening or (self._wakes_host and not self.turn.busy and self.fault is None)
        return waits and not self.on_hold
