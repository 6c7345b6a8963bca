"""Reports of Claude Code's plugin API that arrive after the hook which followed them."""

from types import SimpleNamespace
from unittest.mock import MagicMock

from cotal.hosts.claude import approvals
from cotal.hosts.claude.hooks import Hook
from cotal.hosts.claude.relay import DialogCall


def test_only_a_dialog_that_has_gone_closes_its_request(monkeypatch):
    monkeypatch.setattr(approvals, "_OVERTAKE_SECONDS", -1)
    listed, replies = MagicMock(**{"__contains__.return_value": True}), []
    requests = approvals.ClaudeApprovals(SimpleNamespace(approvals=listed))
    requests.requested(Hook(hook_event_name="PermissionRequest", tool_name="Bash", tool_input="{}"), 1, replies.append)
    for dialog_is_up in (False, True):
        requests.state_changed(dialog_is_up=dialog_is_up)
        assert not replies
    requests.state_changed(dialog_is_up=False)
    assert replies == [""]
    listed.closed.assert_called_once_with(1)


async def test_a_dialog_that_is_reported_after_its_answer_closes_no_later_request_for_the_same():
    listed, replies = MagicMock(**{"__contains__.return_value": True}), []
    requests = approvals.ClaudeApprovals(SimpleNamespace(approvals=listed))
    hook = Hook(hook_event_name="PermissionRequest", tool_name="Bash", tool_input='{"command": "ls"}')
    first, second = (DialogCall(tool_use_id=id, tool="Bash", input={"command": "ls"}) for id in ("first", "second"))
    requests.requested(hook, 1, lambda _: None)
    await listed.opened.call_args.args[2](SimpleNamespace(allow=True))
    requests.dialog_drawn(first)
    requests.step_ended("")

    requests.requested(hook, 2, replies.append)
    requests.dialog_drawn(second)
    assert not replies
    requests.dialog_answered(second)
    assert replies == [""]
