"""Shows Claude Code's permission prompts to the operator, and answers one through the hook that reported it.

The hook runs while the dialog is up. Its answer settles that request alone, and is ignored if the person was first.
"""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from cotal.agent.session import Session
from cotal.features.approvals.client import denial, unified_diff
from cotal.features.approvals.contract import Approval, Choice, ChoiceQuestion, Decision
from cotal.hosts.claude import hooks
from cotal.hosts.claude.hooks import Hook, RequestId
from cotal.hosts.claude.relay import DialogCall

_OVERTAKE_SECONDS = 0.1  # a report that no dialog is up can arrive just after the next dialog's hook


class _Question(Struct, frozen=True, rename="camel"):
    question: str
    options: tuple[Choice, ...] = ()
    multi_select: bool = False


class _OpenHook(NamedTuple):
    agent_id: str
    since: float
    approval: Approval
    arguments: dict[str, Any]
    reply: Callable[[str], None] | None  # None once Claude Code no longer waits

    def is_behind(self, dialog: DialogCall) -> bool:
        """Compares them by content, since the hook is not told its call's id."""
        return (self.approval.tool, self.arguments) == (dialog.tool, dialog.input)


class ClaudeApprovals:
    def __init__(self, session: Session) -> None:
        self._approvals = session.approvals
        self._open: dict[RequestId, _OpenHook] = {}
        self._drawn: DialogCall | None = None  # until its request is closed
        self._dialog_is_up = False

    def requested(self, hook: Hook, request: RequestId, reply: Callable[[str], None]) -> None:
        """Leaves a PermissionRequest hook waiting, until `reply` is called with its output."""
        arguments = msgspec.json.decode(hook.tool_input or "{}", type=dict[str, Any])
        approval = _describe(hook, arguments)

        async def answer(decision: Decision) -> None:
            self._forget(request)
            reply(hooks.answer("PermissionRequest", decision=_verdict(decision, approval, arguments)))

        if hook.agent_id:  # a background subagent's dialog is not shown until the hook has returned
            reply("")
        waiting = None if hook.agent_id else reply
        self._open[request] = _OpenHook(hook.agent_id, time.monotonic(), approval, arguments, waiting)
        self._approvals.opened(request, approval, None if hook.agent_id else answer)

    def cancelled(self, request: RequestId) -> None:
        """Notes that Claude Code no longer waits for a hook, as after MCP_TOOL_TIMEOUT. Its dialog may still be up."""
        if request in self._open and request in self._approvals:
            self._open[request] = self._open[request]._replace(reply=None)
            self._approvals.opened(request, self._open[request].approval, None)

    def step_ended(self, agent_id: str) -> None:
        """Closes the requests of an agent whose tool calls have all finished."""
        self._close(lambda hook: hook.agent_id == agent_id)
        # A dialog may be reported after the operator has answered it. It must not stand for a later, equal request.
        if self._drawn and not any(hook.is_behind(self._drawn) for hook in self._open.values()):
            self._drawn = None

    def turn_ended(self) -> None:
        """Opens the requests of background subagents again, since they outlive the turn that started them."""
        for request, hook in self._open.items():
            if hook.agent_id and request not in self._approvals:
                self._approvals.opened(request, hook.approval, None)

    def dialog_drawn(self, dialog: DialogCall) -> None:
        """Closes the request of the permission prompt before this one, which was answered at the terminal."""
        if self._drawn and self._drawn.tool_use_id != dialog.tool_use_id:
            self.dialog_answered(self._drawn)
        self._drawn = dialog

    def dialog_answered(self, dialog: DialogCall) -> None:
        answered = next((hook for hook in self._open.values() if hook.is_behind(dialog)), None)
        self._close(lambda hook: hook is answered)

    def state_changed(self, *, dialog_is_up: bool) -> None:
        """Closes the requests once a dialog has gone. A late report from before it came up closes nothing."""
        if self._dialog_is_up and not dialog_is_up:
            self._close(lambda hook: time.monotonic() - hook.since > _OVERTAKE_SECONDS)
        self._dialog_is_up = dialog_is_up

    def _close(self, is_over: Callable[[_OpenHook], bool]) -> None:
        for request, hook in list(self._open.items()):
            if is_over(hook) or request not in self._approvals:
                self._forget(request)
                if hook.reply:
                    hook.reply("")
                self._approvals.closed(request)

    def _forget(self, request: RequestId) -> None:
        hook = self._open.pop(request)
        if self._drawn and hook.is_behind(self._drawn):
            self._drawn = None


def _describe(hook: Hook, arguments: dict[str, Any]) -> Approval:
    """Makes the approval. An argument that is not in its details is in its note, so that nothing is allowed unseen."""
    tool = hook.tool_name
    match tool, arguments:
        case "Bash" | "PowerShell", {"command": str(command), **rest}:
            return Approval(tool=tool, details=command, format="command", note=_note(rest | {"folder": hook.cwd}))
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new), **rest}:
            return Approval(tool=tool, details=unified_diff(path, old, new), format="diff", note=_note(rest))
        case "Write", {"file_path": str(path), "content": str(content), **rest}:
            note = _note(rest | {"replaces the whole file": os.path.lexists(path)})
            return Approval(tool=tool, details=unified_diff(path, "", content), format="diff", note=note)
        case "ExitPlanMode", {"plan": str(plan)}:
            return Approval(tool=tool, details=plan, note="Allowing this ends plan mode.")
        case "AskUserQuestion", {"questions": questions}:
            asked = msgspec.convert(questions, list[_Question])
            choices = [ChoiceQuestion(one.question, one.options, one.multi_select) for one in asked]
            return Approval(tool=tool, questions=tuple(choices))
    return Approval(tool=tool, details=msgspec.json.format(hook.tool_input))


def _note(arguments: dict[str, Any]) -> str:
    return "; ".join(name if value is True else f"{name}: {value}" for name, value in arguments.items() if value)


def _verdict(decision: Decision, approval: Approval, arguments: dict[str, Any]) -> dict[str, object]:
    if not decision.allow:
        return {"behavior": "deny", "message": denial(decision)}
    if approval.questions:
        picks = zip(approval.questions, decision.answers, strict=True)
        answers = {question.text: ", ".join(picked) for question, picked in picks}
        return {"behavior": "allow", "updatedInput": arguments | {"answers": answers}}
    # A tool that always wants a person takes an approval only along with its input.
    return {"behavior": "allow", **({"updatedInput": arguments} if approval.tool == "ExitPlanMode" else {})}
