"""Puts an agent's requests for permission to the person, one at a time: on the console, and to the operator."""

import asyncio
from collections.abc import Callable

from cotal.features.approvals.client import OpenApprovals, denial, describe_arguments, unified_diff
from cotal.features.approvals.contract import Approval, Decision
from cotal.hosts.acp.console import BOLD, AcpConsole
from cotal.hosts.acp.protocol import Permission, ToolCall
from cotal.wire.errors import CotalError


class ApprovalPrompts:
    def __init__(self, console: AcpConsole, approvals: OpenApprovals, prompt: Callable[[str], None]) -> None:
        """Answers an agent's requests.

        `prompt` gives the model a denial's reason, for which the protocol has no room.
        """
        self._console = console
        self._approvals = approvals
        self._prompt = prompt
        self._turns = asyncio.Lock()
        self._choice: asyncio.Future[str | None] | None = None
        self._options: dict[str, str] = {}  # their ids, by the number to type
        self._round = 0

    async def ask(self, tool: str, request: Permission) -> str | None:
        """Asks the person. Returns the id of the chosen option, or None if the turn was stopped first."""
        asked_in = self._round
        async with self._turns:
            if asked_in != self._round:
                return None
            approval = _describe(tool, request.tool_call)
            self._console.show(f"Approval needed: {request.tool_call.title or 'a tool call'}", BOLD)
            options = (f"  {number}. {option.name}" for number, option in enumerate(request.options, 1))
            self._console.show("\n".join(filter(None, [approval.details, approval.note, *options])))
            self._options = {str(number): option.option_id for number, option in enumerate(request.options, 1)}
            choice: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
            self._choice = choice
            self._offer(approval, request, choice)
            draft = self._console.prompt(f"Type 1 to {len(self._options)} and Enter: ")  # a draft must not answer it
            try:
                return await choice
            finally:
                self._choice = None
                self._approvals.closed(choice)
                self._console.prompt("> ", draft)

    def _offer(self, approval: Approval, request: Permission, choice: asyncio.Future[str | None]) -> None:
        """Lets the operator answer, if exactly one option allows the request and nothing beyond it."""
        allows = [option.option_id for option in request.options if option.kind == "allow_once"]
        reject = next((option.option_id for option in request.options if option.kind == "reject_once"), None)

        async def answer(decision: Decision) -> None:
            if choice.done():
                raise CotalError("That was answered in the agent's terminal first.", "not-found")
            choice.set_result(allows[0] if decision.allow else reject)
            self._console.show(f"The operator {'allowed' if decision.allow else 'denied'} it.", BOLD)
            if decision.reason:
                self._prompt(denial(decision))

        self._approvals.opened(choice, approval, answer if len(allows) == 1 else None)

    def answer(self, line: str) -> bool:
        """Takes a typed line if a question is up, and returns whether one was."""
        if self._choice is None:
            return False
        if line.strip() in self._options and not self._choice.done():
            self._choice.set_result(self._options[line.strip()])
        return True

    def cancel(self) -> None:
        self._round += 1
        if self._choice and not self._choice.done():
            self._choice.set_result(None)


def _describe(tool: str, call: ToolCall) -> Approval:
    """Describes a call whole. Agents differ in whether that is in its content, its arguments or its title."""
    content = call.content or ()
    words = [detail.content.text for detail in content if detail.content.text]
    arguments = dict(call.raw_input) if isinstance(call.raw_input, dict) else {"input": call.raw_input}
    if diffs := [unified_diff(one.path, one.old_text or "", one.new_text) for one in content if one.path]:
        return Approval(tool=tool, details="\n".join(diffs), format="diff", note="\n".join(words))
    if call.kind == "execute" and isinstance(command := arguments.get("command"), str):
        note = "\n".join([describe_arguments(arguments | {"command": None}), *words]).strip()
        return Approval(tool=tool, details=command, format="command", note=note)
    return Approval(tool=tool, details="\n".join(filter(None, [call.title, describe_arguments(arguments), *words])))
