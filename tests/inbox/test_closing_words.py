from cotal.wire.runs import Yield
from tests.inbox.machine import Machine
from tests.inbox.mails import mail


def test_a_workflow_turn_closes_with_words_that_can_be_sent():
    state = Machine("steered")
    state.conversation_started()
    state.turn_started()
    state.workflow_turns["turn"] = mail("dm").message
    state.turn_ended("Half of \ud83d")
    assert [action.closing_words for action in state.next_actions() if isinstance(action, Yield)] == ["Half of ?"]
