"""Hooks in every order that Claude Code can send them, against a record of what its model really saw."""

import itertools
from pathlib import Path
from unittest.mock import Mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cotal.agent.identity import Identity
from cotal.agent.session import Session
from cotal.hosts.claude.conversation import ClaudeConversation
from cotal.hosts.claude.hooks import Hook
from cotal.hosts.claude.relay import ClaudeRelay
from cotal.hosts.claude.routes import LAUNCHED, NUDGE
from cotal.hosts.claude.waking import Waker, is_nudge
from cotal.inbox.paging import Page
from cotal.workspace.personas import Persona

in_turn = precondition(lambda self: self.turn)


class Host(RuleBasedStateMachine):
    """There is always mail, so each offer gives a new page."""

    def __init__(self):
        super().__init__()
        self.numbers = itertools.count()
        self.turn = None
        self.leased, self.context, self.seen = set(), set(), set()
        self.session = session = Session(Identity(persona=Persona(name="ann")), "woken")
        session.offer, session.has_mail = self.lease, lambda: True
        session.peer.state.confirm, session.peer.state.release = self.confirm, self.leased.remove
        self.conversation = ClaudeConversation(session, LAUNCHED, Waker({}, Mock(Path), Mock(ClaudeRelay)))

    def lease(self, *_, **__):
        self.leased.add(page := Page(f"<page {next(self.numbers)}>"))
        return page

    def confirm(self, page):
        assert page in self.seen
        self.leased.remove(page)

    def hook(self, event, late=False, **fields):
        request = next(self.numbers)
        output = self.conversation.handle(Hook(event, self.turn, **fields), request)
        if late:
            self.session.lost(request)
        return set() if late else {page for page in self.leased if page.text in output}

    @precondition(lambda self: not self.turn)
    @rule(prompt=st.sampled_from(["hello", f"{NUDGE} (wake 1)"]), late=st.booleans())
    def prompt(self, prompt, late):
        self.turn = str(next(self.numbers))
        self.context = self.hook("UserPromptSubmit", late, prompt=prompt)

    @in_turn
    @rule()
    def queue_a_prompt(self):
        self.hook("UserPromptSubmit", prompt="for later")

    @in_turn
    @rule(calls=st.lists(st.booleans(), max_size=3), escape=st.booleans(), late=st.booleans())
    def call_tools(self, calls, escape, late):
        self.seen |= self.context
        results = set()
        for reads_inbox in calls:
            self.hook("PreToolUse", tool_name="Tool")
            if reads_inbox:
                results.add(page := self.lease())
                self.conversation.returned(next(self.numbers), page)
        if escape:
            self.turn = None
        else:
            self.context = results | self.hook("PostToolBatch", late)

    @rule(event=st.sampled_from(["PreToolUse", "PostToolBatch"]))
    def subagent(self, event):
        assert not self.hook(event, agent_id="a1")

    @in_turn
    @rule()
    def stop_and_be_made_to_go_on(self):
        self.seen |= self.context
        self.hook("Stop")

    @in_turn
    @rule()
    def compact(self):
        self.context = set()
        self.conversation.started(Hook("SessionStart", source="compact"))

    @in_turn
    @rule(how=st.sampled_from(["Stop", "StopFailure", "Esc", "Esc, unnoticed", "clear"]))
    def end(self, how):
        if how == "Stop":
            self.seen |= self.context
            self.hook(how)
            assert not self.context & self.leased
        elif how == "StopFailure":
            self.hook(how)
        elif how == "Esc":
            self.conversation.came_to_rest()
        elif how == "clear":
            self.conversation.started(Hook("SessionStart", source="clear"))
        self.turn = None

    @invariant()
    def nothing_stays_leased_between_turns(self):
        assert self.conversation.turn or not self.leased


TestOnlyWhatTheModelSawIsConfirmed = Host.TestCase
TestOnlyWhatTheModelSawIsConfirmed.settings = settings(max_examples=150, stateful_step_count=25)


def test_a_person_who_quotes_a_nudge_is_not_taken_for_one():
    assert is_nudge(f"{NUDGE} (wake 3)")
    assert not is_nudge(f"why did it say {NUDGE} (wake 3)")
