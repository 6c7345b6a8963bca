"""A peer's state machine under events in any order, against a record of what its model really saw."""

from collections import Counter
from typing import get_args

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cotal.features.receipts.contract import Mark
from cotal.inbox import answers, pages, turn
from cotal.inbox.mail_state import Acknowledge
from cotal.inbox.presence import Activity
from cotal.inbox.state import QUEUED_SECONDS
from cotal.wire.messages import Message, Sender
from tests.inbox.machine import Machine
from tests.inbox.mails import mail

in_turn = precondition(lambda self: self.running)


class Peer(RuleBasedStateMachine):
    """The host is handed its mail as input. It may refuse that input, drop it, or fail the request that holds it."""

    def __init__(self):
        super().__init__()
        self.state = Machine("steered")
        self.state.conversation_started()
        self.running = self.refusing = False
        self.queue, self.results, self.request = [], [], []  # the host's side: pages on their way to the model
        self.arrived, self.seen, self.acknowledged, self.requeued = [], set(), [], []
        self.marks, self.replied = Counter(), set()
        self.kept = set()  # mail in the conversation from earlier turns

    @staticmethod
    def quoted(page):
        """Lists the mail whose text is on a page, and not only pointed to."""
        return [shown for shown in page.whole if f">{shown.body}<" in page.text]

    @rule(kind=st.sampled_from(["dm", "anycast", "mention", "chatter"]), task=st.booleans(), expires=st.booleans())
    def mail_arrives(self, kind, task, expires):
        expires_at = int(self.state.seconds * 1000) + 5_000 if expires else None
        text = f"number {len(self.arrived)}"
        arrival = mail(kind, text, wants_reply=task and kind in ("dm", "anycast"), expires_at=expires_at)
        self.arrived.append(self.state.deliver(arrival))

    @rule(seconds=st.sampled_from([0.5, 6, 30, 300]))
    def time_passes(self, seconds):
        self.state.seconds += seconds

    @rule(paused=st.booleans())
    def pause(self, paused):
        self.state.set_paused(paused)

    @rule(refusing=st.booleans())
    def host_refuses_input(self, refusing):
        self.refusing = refusing

    @rule()
    def turn_starts(self):
        self.running = True
        self.state.turn_started()

    @in_turn
    @rule()
    def input_enters(self):
        while self.queue:
            key, page = self.queue.pop(0)
            self.request.append(page)
            self.state.advance_pages("entered", [key])

    @in_turn
    @rule()
    def model_answers(self):
        self.seen.update(self.kept, (shown for page in self.request for shown in self.quoted(page)))
        self.state.advance_pages("answered")

    @in_turn
    @rule(tool=st.sampled_from(["Bash", "cotal_inbox"]))
    def tool_runs(self, tool):
        self.state.tool_started(Activity(tool, tool))
        if tool == "cotal_inbox" and (page := self.state.offer(9_000)):
            self.results.append(page)
            self.state.returned(page, page)

    @in_turn
    @rule()
    def results_enter(self):
        self.request, self.results = self.request + self.results, []
        self.state.advance_pages("results_entered")

    @in_turn
    @rule()
    def dialog_opens(self):
        self.state.blocked(Activity("Bash", "Bash: SECRET=x ./migrate.sh"))

    @in_turn
    @rule()
    def model_replies(self):
        for theirs in self.state.answers.unanswered()[:1]:
            self.replied.add(theirs.id)
            self.state.sent(Message(sender=Sender("local.me"), parts=(), to=theirs.sender.id, reply_to=theirs.id))

    @in_turn
    @rule(
        how=st.sampled_from(["ended", "interrupted", "cleared", "429", "no credit"]),
        keeps=st.sampled_from([True, False, None]),
    )
    def turn_ends(self, how, keeps):
        if keeps:
            self.kept.update(shown for page in self.request for shown in self.quoted(page))
        if keeps is not False:  # with None, the host drops the prompt and does not say so
            self.state.kept(for_sure=bool(keeps))
        if how == "cleared":
            self.kept.clear()
        self.running, self.results, self.request = False, [], []
        self.queue = self.queue if how == "ended" else []
        state = self.state
        events = {"ended": state.turn_ended, "interrupted": state.interrupted, "cleared": state.conversation_started}
        events[how]() if how in events else state.turn_failed(how)
        if how != "cleared":
            self.drive()
            for request in self.acknowledged:
                if request.message.wants_reply and self.marks[request.message.id, "shown"]:
                    assert request.message.id in self.replied or self.marks[request.message.id, "unanswered"] == 1

    @invariant()
    def drive(self):
        while due := self.state.next_page():
            assert not self.state.paused
            self.state.advance_pages("refused", [due[0]]) if self.refusing else self.queue.append(due)
        for action in self.state.next_actions():
            if isinstance(action, Acknowledge):
                (self.requeued if action.requeue else self.acknowledged).extend(action.mails)
            elif isinstance(action, Mark):
                self.marks[action.id, action.state] += 1

    @invariant()
    def mail_is_acknowledged_only_once_the_model_has_it_or_it_has_expired(self):
        for gone in set(self.acknowledged) & set(self.arrived):
            assert gone in self.seen or gone.expires_at <= self.state.seconds * 1000

    @invariant()
    def each_message_is_in_exactly_one_place(self):
        self.drive()
        places = Counter([*self.acknowledged, *self.requeued, *self.state.inbox.unread.values()])
        assert all(places[arrival] == 1 for arrival in self.arrived)
        assert all(gone.message.kind == "anycast" for gone in self.requeued)
        assert set(self.marks.values()) <= {1}

    @invariant()
    def an_idle_host_with_mail_is_woken_in_time_or_the_roster_says_why_not(self):
        self.drive()
        state, timeout = self.state, self.state.wake_timeout()
        assert timeout is None or timeout > 0
        if state.inbox.unread and not (self.running or state.paused):
            assert timeout or state.presence().fault

    @invariant()
    def presence_follows_the_turn(self):
        assert (self.state.presence().status != "idle") == self.running
        assert "SECRET" not in repr(self.state.presence())


TestPeerState = Peer.TestCase
TestPeerState.settings = settings(max_examples=120, stateful_step_count=40)


def test_each_table_has_a_row_for_each_state_and_no_row_is_a_dead_end():
    for table, states in [(turn.TRANSITIONS, turn.Phase), (pages.TRANSITIONS, pages.Stage)]:
        assert set(table) == set(get_args(states))
    assert set(answers.TRANSITIONS) == set(get_args(answers.Standing))
    assert all(row["end"] == "idle" for row in turn.TRANSITIONS.values())
    assert all(row["lost"] == "unread" for row in pages.TRANSITIONS.values())


def test_a_page_that_an_idle_host_never_takes_in_is_offered_again():
    state = Machine("steered")
    state.conversation_started()
    state.deliver(mail("dm", "hello"))
    first, _ = state.next_page()
    state.seconds += QUEUED_SECONDS - 1
    assert state.next_page() is None and state.wake_timeout() == 1
    state.seconds += 1
    second, page = state.next_page()
    assert second != first and "hello" in page.text and not state.next_actions()


def test_mail_that_expires_later_than_a_float_can_say_is_delivered():
    state = Machine("steered")
    state.conversation_started()
    state.deliver(mail("dm", "hello", expires_at=10**400))
    assert state.actions_timeout() == 60
    assert ">hello<" in state.next_page()[1].text
