"""What follows a failed turn: whether and when it is retried, and how much the retry adds to the conversation."""

import pytest

from cotal.hosts.codex.launch import Codex
from cotal.hosts.host import Program
from cotal.inbox.failures import kind_of_text
from cotal.inbox.wakes import RETRY_SECONDS
from tests.inbox.machine import Machine
from tests.inbox.mails import mail


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("rate_limit: You've hit your limit · resets 3pm", "limit"),
        ("exceeded retry limit, last status: 429 Too Many Requests", "limit"),
        ("stream disconnected before completion: error sending request", "outage"),
        ("unknown: API Error: Unable to connect to API (ECONNREFUSED)", "outage"),
        ("529 overloaded_error", "outage"),
        ('{"error":{"code":500,"message":"oops"}}', "outage"),
        ("invalid_request: prompt is too long: 214290 tokens", "other"),
        ("prompt is too long: 500,123 tokens", "other"),
        ("400 The tool `network` timed out", "other"),
        ("401 Invalid API key for connection 'prod'", "login"),
        ("Invalid API key for connection 'prod'", "login"),
    ],
)
def test_a_failure_in_words_goes_by_its_status_first(reason, kind):
    assert kind_of_text(reason) == kind


@pytest.fixture
def state():
    machine = Machine("steered")
    machine.conversation_started()
    return machine


def enter(state):
    """Waits for the next page, has it enter a turn, and returns its text."""
    while not (due := state.next_page()):
        state.seconds += state.wake_timeout()
    state.turn_started()
    state.advance_pages("entered", [due[0]])
    return due[1].text


def answer(state):
    state.advance_pages("answered")
    state.turn_ended()


def fail(state, *why, for_sure=True):
    state.kept(for_sure=for_sure)
    state.turn_failed(*why)


@pytest.mark.parametrize("size", [7_500, 70_000])
def test_retries_do_not_repeat_mail_that_the_conversation_holds(state, size):
    state.deliver(mail("dm", "ж" * size))
    shown = []
    for _ in range(50):
        shown.append(enter(state))
        fail(state, "slow down", "limit")
    assert all(len(text) < 120 for text in shown[2:])
    while state.inbox.unread:
        shown.append(enter(state))
        answer(state)
    assert "".join(shown).count("ж") == size


def test_mail_that_a_host_may_have_dropped_is_held_back_until_the_model_answers_and_then_shown_at_once(state):
    state.deliver(mail("dm", "hello"))
    shown = []
    for _ in range(len(RETRY_SECONDS) - 1):
        shown.append(enter(state))
        fail(state, "bad key", "login", for_sure=False)
    shown.append(enter(state))
    answer(state)
    assert "".join(shown).count("hello") == 1 and state.inbox.unread
    before = state.seconds
    assert "hello" in enter(state) and state.seconds == before
    answer(state)
    assert not state.inbox.unread


def test_mail_that_itself_makes_a_turn_fail_is_given_up_on_although_each_probe_is_answered(state):
    state.deliver(mail("dm", "poison"))
    for _ in range(2 * len(RETRY_SECONDS) - 1):
        fail(state, "refused", "other", for_sure=False) if "poison" in enter(state) else answer(state)
    assert state.next_page() is None and state.wake_timeout() is None
    assert state.presence().fault == "turn failed: refused"


def test_new_mail_comes_with_the_reminder_and_a_dropped_conversation_gets_all_of_it(state):
    state.deliver(mail("dm", "first"))
    enter(state)
    fail(state, "bad request", "other")
    state.deliver(mail("dm", "second"))
    text = enter(state)
    assert "second" in text and "first" not in text and "mail above: 1 DM" in text
    fail(state, "bad request", "other")
    state.conversation_started()
    text = enter(state)
    assert "first" in text and "second" in text


def test_a_limit_is_waited_out_until_its_reset(state):
    state.deliver(mail("dm", "hello"))
    enter(state)
    fail(state, "no more today", "limit", 5 * 3600 * 1000)
    assert state.presence().fault == "turn failed: no more today (it will be retried after 1970-01-01 05:00 UTC)"
    enter(state)
    assert 5 * 3600 <= state.seconds < 5 * 3600 + 60


def test_no_retry_is_promised_while_a_dialog_waits_for_a_person(state):
    state.turn_started()
    fail(state, "weekly limit", "limit")
    state.blocked(None)
    assert state.presence().fault == "turn failed: weekly limit"


def test_a_host_that_ignores_mail_is_given_up_on_with_its_newer_version_named(state):
    state.facts.card.meta["untested"] = Codex().untested(Program("codex", (9, 0, 0)))
    state.deliver(mail("dm", "hello"))
    for _ in RETRY_SECONDS:
        enter(state)
        state.turn_ended()
    assert state.next_page() is None and state.wake_timeout() is None
    assert state.presence().fault.startswith("wake not confirmed; Codex 9.0.0 is newer than the tested ")
