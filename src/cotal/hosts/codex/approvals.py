"""Codex asks each of its clients for an approval, takes the first answer, and tells the others that it has one."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from msgspec import field

from cotal.agent.session import Session
from cotal.features.approvals.client import denial, describe_arguments, unified_diff
from cotal.features.approvals.contract import Approval, Choice, ChoiceQuestion, Decision
from cotal.hosts.codex import protocol
from cotal.hosts.codex.protocol import Change, CodexRecord
from cotal.hosts.sidecar.rpc import Rpc
from cotal.wire.errors import CotalError


class _CodexQuestion(CodexRecord, frozen=True):
    id: str = ""
    question: str = ""
    is_other: bool = False
    is_secret: bool = False
    options: tuple[Choice, ...] | None = None


class _CodexRequest(CodexRecord, frozen=True):
    """The fields of all five requests. None is required, because an error in reply would count as our answer."""

    thread_id: str = ""
    turn_id: str | None = None
    item_id: str = ""
    kind: str = "command"
    command: str | None = None
    cwd: Any = None
    reason: str | None = None
    network_approval_context: Any = None
    additional_permissions: Any = None
    permissions: Any = None
    grant_root: str | None = None
    questions: tuple[_CodexQuestion, ...] = ()
    server_name: str = ""
    message: str = ""
    meta: Any = field(default=None, name="_meta")

    @property
    def note(self) -> str:
        return describe_arguments(
            {
                "reason": self.reason,
                "folder": self.cwd,
                "kind": self.kind != "command" and self.kind,
                "network access": self.network_approval_context,
                "further permissions": self.additional_permissions,
                "also allows writing in": self.grant_root,
            }
        )


class CodexApprovals:
    def __init__(self, session: Session, rpc: Rpc) -> None:
        self.changes: dict[str, tuple[Change, ...]] = {}  # by item, the edits under way. Their requests lack them
        self._approvals = session.approvals
        self._rpc = rpc
        rpc.on("item/commandExecution/requestApproval", _CodexRequest, self._command)
        rpc.on("item/fileChange/requestApproval", _CodexRequest, self._edit)
        rpc.on("item/permissions/requestApproval", _CodexRequest, self._permissions)
        rpc.on("item/tool/requestUserInput", _CodexRequest, self._questions)
        rpc.on("mcpServer/elicitation/request", _CodexRequest, self._mcp_request)
        rpc.cancel_on("serverRequest/resolved")

    async def _command(self, request: _CodexRequest) -> object:
        approval = Approval(tool="shell", details=request.command or "", format="command", note=request.note)
        return await self._ask(request, approval, _verdict)

    async def _edit(self, request: _CodexRequest) -> object:
        diff = "\n".join(map(_diff, self.changes.get(request.item_id, ())))
        approval = Approval(tool="apply_patch", details=diff, format="diff", note=request.note)
        return await self._ask(request, approval, _verdict if diff else None)

    async def _permissions(self, request: _CodexRequest) -> object:
        wanted = {kind: granted for kind, granted in (request.permissions or {}).items() if granted}
        approval = Approval(tool="permissions for this turn", details=describe_arguments(wanted), note=request.note)
        return await self._ask(
            request, approval, lambda it: {"permissions": wanted if it.allow else {}, "scope": "turn"}
        )

    async def _questions(self, request: _CodexRequest) -> object:
        def reply(decision: Decision) -> object:
            given = zip(request.questions, decision.answers, strict=False)  # a denial has no answers
            return {"answers": {question.id: {"answers": answers} for question, answers in given}}

        questions = tuple(
            ChoiceQuestion(one.question, one.options or (), free_text=one.is_other or not one.options)
            for one in request.questions
        )
        secret = any(one.is_secret for one in request.questions)  # its answer must not go on record
        return await self._ask(request, Approval(tool="a question", questions=questions), None if secret else reply)

    async def _mcp_request(self, request: _CodexRequest) -> object:
        """Asks about a call to an MCP server's tool. A server's own form is left to the terminal."""
        meta = request.meta if isinstance(request.meta, dict) else {}
        details = f"{request.message}\n{describe_arguments(meta.get('tool_params') or {})}".strip()

        def reply(decision: Decision) -> object:
            return {"action": "accept" if decision.allow else "decline", "content": None, "_meta": None}

        is_call = meta.get("codex_approval_kind") == "mcp_tool_call"
        return await self._ask(request, Approval(tool=request.server_name, details=details), reply if is_call else None)

    async def _ask(
        self, request: _CodexRequest, approval: Approval, reply: Callable[[Decision], object] | None
    ) -> object:
        """Waits for the operator, and returns Codex's answer. It is cancelled if the terminal answers first."""
        answered: asyncio.Future[object] = asyncio.get_running_loop().create_future()

        async def answer(decision: Decision) -> None:
            if decision.reason:
                await self._tell_model(request, denial(decision))
            if reply is None or answered.done():
                raise CotalError("That was answered in Codex's terminal first.", "not-found")
            answered.set_result(reply(decision))

        self._approvals.opened(answered, approval, answer if reply else None)
        try:
            return await answered
        finally:
            self._approvals.closed(answered)

    async def _tell_model(self, request: _CodexRequest, text: str) -> None:
        """Puts words into the turn's next request, since Codex's answers have no room for a reason."""
        steer = {"threadId": request.thread_id, "expectedTurnId": request.turn_id, "input": protocol.literal(text)}
        with contextlib.suppress(CotalError):  # a review takes no input, and the denial must still count
            await self._rpc.call("turn/steer", steer, CodexRecord)


def _verdict(decision: Decision) -> object:
    return {"decision": "accept" if decision.allow else "decline"}


def _diff(change: Change) -> str:
    """Returns a change as a diff. For a file that is added or deleted, Codex gives its text instead."""
    match change.kind.get("type"):
        case "add":
            return unified_diff(change.path, "", change.diff)
        case "delete":
            return f"{unified_diff(change.path, change.diff, '')}\n(the file is deleted)"
    return f"--- {change.path}\n+++ {change.kind.get('move_path') or change.path}\n{change.diff.rstrip()}"
