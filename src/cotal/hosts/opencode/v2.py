"""OpenCode 2's API, which has an inbox for each session and an event for each step."""

import asyncio
import contextlib
import functools
import re
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec

from cotal.features.approvals.client import denial
from cotal.features.approvals.contract import Approval, Choice, ChoiceQuestion, Decision
from cotal.hosts.opencode.conversation import OpenCodeConversation
from cotal.hosts.opencode.http import Http
from cotal.hosts.opencode.protocol import (
    ModelChoice,
    ModelLimit,
    OpenCodeRecord,
    SessionInfo,
    StepTokens,
    permission_request,
)
from cotal.hosts.sidecar.run import Sidecar
from cotal.inbox.failures import FailureKind
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError

T = TypeVar("T")

_OURS = "msg_cotal"
_ADOPT_SECONDS = 0.5  # it takes in a server's tools 100 ms after connecting, and no event says so
_TERMINAL_SECONDS = 2
_KINDS: dict[str, FailureKind | None] = {
    **dict.fromkeys(("rate-limit", "free-limit", "go-limit", "chatgpt-limit"), "limit"),
    **dict.fromkeys(("transport", "internal", "timeout"), "outage"),
    **dict.fromkeys(("auth", "quota"), "login"),
    "unknown": None,
}


class _V2Answer(OpenCodeRecord, Generic[T], frozen=True):
    data: T


class _V2Server(OpenCodeRecord, frozen=True):
    name: str
    status: dict[str, Any]


class _Text(OpenCodeRecord, frozen=True):
    text: str = ""


class _Item(OpenCodeRecord, frozen=True):
    type: str = ""


class _Route(OpenCodeRecord, frozen=True):
    """What the terminal UI shows."""

    type: str
    session_id: str = ""


class _V2Error(OpenCodeRecord, frozen=True):
    type: str = ""
    message: str = ""
    retry_after_ms: float | None = None
    response: dict[str, Any] = msgspec.field(default_factory=dict)

    @property
    def kind(self) -> FailureKind | None:
        return _KINDS.get(self.type.removeprefix("provider."), "other")

    @property
    def resets_at(self) -> int | None:
        """When a limit is lifted. OpenCode's own plans name the time in the body of their refusal."""
        if named := re.search(r'"resetsAt"\s*:\s*"([^"]+)"', str(self.response.get("body"))):
            with contextlib.suppress(ValueError):
                return int(datetime.fromisoformat(named[1]).timestamp() * 1000)
        return now_ms() + int(self.retry_after_ms) if self.retry_after_ms else None


class _V2Model(OpenCodeRecord, frozen=True):
    id: str
    provider_id: str
    limit: ModelLimit = ModelLimit()


class _FormOption(OpenCodeRecord, frozen=True):
    value: str
    label: str
    description: str = ""


class _FormField(OpenCodeRecord, frozen=True):
    key: str
    type: str
    title: str = ""
    description: str = ""
    options: tuple[_FormOption, ...] = ()
    custom: bool = False
    hidden: bool = False
    when: Any = None

    @property
    def is_question(self) -> bool:
        return self.type in ("string", "multiselect") and not (self.hidden or self.when)

    def question(self) -> ChoiceQuestion:
        choices = tuple(Choice(option.label, option.description) for option in self.options)
        text = self.description or self.title or self.key
        return ChoiceQuestion(text, choices, multiple=self.type == "multiselect", free_text=self.custom or not choices)

    def value(self, labels: tuple[str, ...]) -> str | list[str]:
        known = {option.label: option.value for option in self.options}
        values = [known.get(label, label) for label in labels]
        return values if self.type == "multiselect" else values[0]


class _Form(OpenCodeRecord, frozen=True):
    id: str = ""
    session_id: str = ""
    title: str = ""
    fields: tuple[_FormField, ...] = ()


class _Source(OpenCodeRecord, frozen=True):
    id: str = ""


class _Data(OpenCodeRecord, frozen=True):
    session_id: str = ""
    id: str = ""
    request_id: str = ""
    inbox_id: str = ""
    item: _Item = _Item()
    model: ModelChoice | None = None
    name: str = ""
    text: str = ""
    input: dict[str, object] = msgspec.field(default_factory=dict)
    content: tuple[_Text, ...] = ()
    tokens: StepTokens = StepTokens()
    cost: float = 0
    error: _V2Error = _V2Error()
    action: str = ""
    resources: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = None
    source: _Source = _Source()  # the call that asks
    form: _Form = _Form()


class _V2Event(OpenCodeRecord, frozen=True):
    type: str
    data: msgspec.Raw = msgspec.Raw()


class OpenCodeV2(OpenCodeConversation):
    events = "/api/event"

    def __init__(self, sidecar: Sidecar, http: Http) -> None:
        super().__init__(sidecar, http)
        self._model = ""
        self._tools: dict[str, str] = {}  # a call's name and its arguments come in separate events
        self._compaction: asyncio.Future[str | None] | None = None  # it gets the error, if there is one

    async def open(self) -> None:
        spec = self._sidecar.spec
        if not spec.resume:
            info = await self._call("POST", "/session", {}, SessionInfo)
        elif spec.resume.fork:
            info = await self._call("POST", f"/session/{spec.resume.session}/fork", {}, SessionInfo)
            # A copy stays in its original's folder, which may have moved.
            await self.http.send("POST", f"/api/session/{info.id}/move", {"directory": spec.cwd})
        else:
            info = await self.look_up(spec.resume.session)
        await self._connected()
        await asyncio.sleep(_ADOPT_SECONDS)
        if spec.model or spec.variant:
            name = spec.model or str(info.model or await self._call("GET", "/model/default", None, ModelChoice))
            info = msgspec.structs.replace(info, model=ModelChoice.named(name, spec.variant))
            await self.http.send("POST", f"/api/session/{info.id}/model", {"model": info.model})
        self.enter(info)

    async def _connected(self) -> None:
        """Waits for our tools. OpenCode connects to MCP servers in the background, and a turn does not wait."""
        async with self.http.events(self.events) as events:
            while True:
                servers = await self._call("GET", "/mcp", None, list[_V2Server])
                status = next((server.status for server in servers if server.name == "cotal"), {})
                if status.get("status") == "connected":
                    return
                if status.get("status") not in (None, "pending", "connecting"):
                    why = status.get("error") or status["status"]
                    raise CotalError(f"OpenCode did not take Cotal's tools ({why}).", "unavailable")
                while b"mcp.status.changed" not in await anext(events):
                    pass

    async def _call(self, method: str, path: str, body: object, result: type[T]) -> T:
        return (await self.http.call(method, f"/api{path}", body, result=_V2Answer[result])).data  # type: ignore[valid-type]

    async def look_up(self, session: str) -> SessionInfo:
        return await self._call("GET", f"/session/{session}", None, SessionInfo)

    def enter(self, info: SessionInfo) -> None:
        self._end_compaction("another conversation was opened before it finished")
        super().enter(info)

    async def follow_terminal(self) -> None:
        """Asks the terminal what it shows. After `/new` that is no session yet, so this makes one and opens it."""
        if self.terminal is None:
            return
        with contextlib.suppress(CotalError, TimeoutError):  # it may be suspended, and mail must not wait for that
            async with asyncio.timeout(_TERMINAL_SECONDS):
                route = await self.terminal.call("route", {}, _Route)
            if route.type == "home":
                last = await self.look_up(self.id)  # whose agent it keeps, so that mail does not end a plan mode
                choices = {key: value for key, value in (("agent", last.agent), ("model", last.model)) if value}
                self.enter(await self._call("POST", "/session", choices, SessionInfo))
                await self.terminal.notify("navigate", _Route(type="session", session_id=self.id))
            elif route.type == "session":
                await self.follows(route.session_id, starting=True)

    async def post(self, text: str, key: str | None = None) -> None:
        prompt = {"id": key and _OURS + key, "text": text, "delivery": "steer"}
        await self.http.send("POST", f"/api/session/{self.id}/prompt", prompt)

    async def interrupt(self) -> None:
        await self.http.send("POST", f"/api/session/{self.id}/interrupt")

    async def compact(self) -> None:
        self._compaction = compaction = asyncio.get_running_loop().create_future()
        await self.http.send("POST", f"/api/session/{self.id}/compact", {})
        if (error := await compaction) is not None:
            raise CotalError(f"OpenCode did not compact: {error}", "failed-precondition")

    def _end_compaction(self, error: str | None) -> None:
        if self._compaction and not self._compaction.done():
            self._compaction.set_result(error)

    async def context_windows(self) -> dict[str, int]:
        models = await self._call("GET", "/model", None, list[_V2Model])
        return {f"{model.provider_id}/{model.id}": model.limit.context for model in models}

    async def _answer_permission(self, asked: _Data, decision: Decision) -> None:
        reply = {"decision": "once"} if decision.allow else {"decision": "reject", "message": denial(decision)}
        await self.http.send("POST", f"/api/session/{asked.session_id}/permission/{asked.id}/reply", reply)

    async def _answer_form(self, form: _Form, decision: Decision) -> None:
        path = f"/api/session/{form.session_id}/form/{form.id}"
        if decision.allow or all(field.question().free_text for field in form.fields):
            # A cancellation would end the turn, and has no room for a reason.
            given = decision.answers if decision.allow else [(denial(decision),)] * len(form.fields)
            answer = {field.key: field.value(labels) for field, labels in zip(form.fields, given, strict=True)}
            await self.http.send("POST", f"{path}/reply", {"answer": answer})
        else:
            await self.http.send("DELETE", path)

    async def withdraw(self, session: str, key: str) -> None:
        await self.http.send("DELETE", f"/api/session/{session}/inbox/{_OURS}{key}")

    def attach(self) -> tuple[str, ...]:
        return ("--server", self.http.url, "--session", self.id)

    async def report(self, event: bytes) -> None:
        outer = msgspec.json.decode(event, type=_V2Event)
        if not outer.type.startswith(("session.", "permission.", "form.")) or outer.type.endswith(".delta"):
            return
        data = msgspec.json.decode(outer.data, type=_Data)
        prompted = outer.type == "session.inbox.enqueued" and data.item.type == "user"
        if own := await self.follows(data.session_id, starting=prompted):
            self._own(outer.type, data)
        match outer.type:
            case "permission.asked":
                arguments = self.arguments.get(data.source.id, {})
                approval = permission_request(data.action, data.resources, data.metadata or {}, arguments)
                self.asked(data.id, approval, functools.partial(self._answer_permission, data))
            case "form.created":
                form = data.form
                approval = Approval(tool="a question", questions=tuple(field.question() for field in form.fields))
                is_plain = all(field.is_question for field in form.fields)
                self.asked(form.id, approval, functools.partial(self._answer_form, form) if is_plain else None)
            case "permission.replied" | "form.replied" | "form.cancelled":
                self.session.approvals.closed(data.request_id or data.id)
            case "session.tool.input.started":
                self._tools[data.id] = data.name
            case "session.tool.called":
                self.tool_started(data.id, self._tools.pop(data.id, "tool"), data.input, own=own)
            case "session.tool.success" | "session.tool.failed":
                result = data.error.message or "\n".join(part.text for part in data.content)
                self.tool_finished(data.id, result, failed=bool(data.error.message))
            case "session.step.ended":
                await self.step_ended(data.tokens.spend(data.cost), own=own)
            case "session.compaction.ended" | "session.compaction.failed":
                self.session.usage.spent(data.tokens.spend(data.cost))

    def _own(self, kind: str, data: _Data) -> None:
        match kind.removeprefix("session."):
            case "inbox.delivered" if data.inbox_id.startswith(_OURS):
                self.entered(data.inbox_id.removeprefix(_OURS))
            case "execution.started":
                self.busy()
            case "step.started":  # also sent for a request that failed
                self._model = str(data.model)
            case "text.started" | "reasoning.started" | "tool.input.started" | "step.ended":
                self.answering(self._model)
            case "text.ended":
                self.session.said(data.text)
            case "compaction.ended":
                self.compacted()
                self._end_compaction(None)
            case "compaction.failed":
                self._end_compaction(data.error.message)
            case "execution.succeeded":
                self.ended()
            case "execution.interrupted":
                self._end_compaction("it was interrupted")
                self.ended(interrupted=True)
            case "execution.failed":
                self._end_compaction(data.error.message)
                self.ended(error=data.error.message, kind=data.error.kind, resets_at=data.error.resets_at)
            case "revert.staged":  # the person has undone messages
                self.session.lost()
