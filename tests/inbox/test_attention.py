"""Every cell of the attention tables, seen from outside the inbox."""

import pytest

from cotal.inbox.inbox import Inbox
from tests.inbox.mails import mail

# held, wakes when idle, wakes or lands when busy, injected at the next turn, shown by cotal_inbox, left for recall
ALWAYS = (True, True, True, True, True, False)
WHEN_IDLE = (True, True, False, True, True, False)
NEXT_TURN = (True, False, False, True, True, False)
WAKE_TO_PULL = (True, True, True, False, True, False)
PULL_ONLY = (True, False, False, False, True, False)
RECALL = (False, False, False, False, False, True)
DROPPED = (False,) * 6

ATTENTIONS = ("open", "dnd", "focus")
CELLS = [
    *(
        (kind, attention, mode, ALWAYS)
        for kind in ("dm", "anycast")
        for attention in ATTENTIONS
        for mode in ("normal", "quiet", "muted")
    ),
    ("mention", "open", "normal", ALWAYS),
    ("mention", "dnd", "normal", ALWAYS),
    ("mention", "focus", "normal", WAKE_TO_PULL),
    ("chatter", "open", "normal", WHEN_IDLE),
    ("chatter", "dnd", "normal", NEXT_TURN),
    ("chatter", "focus", "normal", RECALL),
    ("history", "open", "normal", NEXT_TURN),
    ("history", "focus", "normal", PULL_ONLY),
    *(("mention", attention, "quiet", ALWAYS) for attention in ATTENTIONS),
    *(("chatter", attention, "quiet", PULL_ONLY) for attention in ATTENTIONS),
    *((kind, attention, "muted", DROPPED) for kind in ("mention", "chatter", "history") for attention in ATTENTIONS),
]


@pytest.mark.parametrize(("kind", "attention", "mode", "expected"), CELLS)
def test_what_an_arrival_does(kind, attention, mode, expected):
    inbox = Inbox()
    inbox.attention, inbox.channel_modes = attention, {"room": mode}
    held = inbox.add(mail(kind, "the body"))
    injected, pulled = inbox.inject(9_000), inbox.pull(9_000)
    assert (
        held is not None,
        bool(inbox.waking(busy=False)),
        inbox.inject(9_000, mid_turn=True) is not None,
        injected is not None and "the body" in injected.text,
        pulled is not None and "the body" in pulled.text,
        "room" in inbox.recall,
    ) == expected


def test_a_mention_in_focus_is_pointed_to_once_and_stays_to_be_pulled():
    inbox = Inbox()
    inbox.attention = "focus"
    inbox.add(mail("mention", "the body"))
    page = inbox.inject(9_000)
    assert "1 mention in #room" in page.text and inbox.confirm(page) == []
    assert inbox.inject(9_000) is None and not inbox.waking(busy=False)
    assert "the body" in inbox.pull(9_000, only_deferred=True).text


def test_an_automatic_hosts_inbox_tool_leaves_automatic_mail_alone():
    inbox = Inbox()
    inbox.channel_modes = {"hush": "quiet"}
    inbox.add(mail("dm", "automatic"))
    quiet = inbox.add(mail("chatter", "held back", channel="hush"))
    assert inbox.pull(9_000, only_deferred=True).whole == (quiet,)
