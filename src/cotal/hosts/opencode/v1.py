"""OpenCode 1's API, whose events are snapshots of messages and of their parts."""

import functools
from typing import Any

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
from cotal.inbox.failures import FailureKind, kind_of_status
from cotal.wire.errors import CotalError
from cotal.wire.names import quote


class _Choice(OpenCodeRecord, frozen=True):
    provider_id: str
    model_id: str
    variant: str | None = None


class _V1Error(OpenCodeRecord, frozen=True):
    name: str
    data: dict[str, Any] = msgspec.field(default_factory=dict)

    @property
    def kind(self) -> FailureKind | None:
        if status := self.data.get("statusCode"):
            return kind_of_status(status)
        return "login" if self.name == "ProviderAuthError" else "outage" if self.data.get("isRetryable") else None


class _V1Message(OpenCodeRecord, frozen=True):
    id: str
    role: str
    agent: str | None = None
    model: _Choice | None = None  # a user message's
    parent_id: str = ""  # a reply's: the newest user message in its request
    provider_id: str = ""
    model_id: str = ""
    summary: Any = None  # true on the reply that compacts the session
    error: _V1Error | None = None


class _V1StoredMessage(OpenCodeRecord, frozen=True):
    info: _V1Message


class _ToolState(OpenCodeRecord, frozen=True):
    status: str = ""
    input: dict[str, object] = msgspec.field(default_factory=dict)
    output: str = ""
    error: str = ""


class _Part(OpenCodeRecord, frozen=True):
    type: str = ""
    message_id: str = ""
    text: str = ""
    metadata: dict[str, Any] = msgspec.field(default_factory=dict)
    time: dict[str, float] = msgspec.field(default_factory=dict)
    tool: str = ""
    call_id: str = ""
    state: _ToolState = _ToolState()
    tokens: StepTokens = StepTokens()
    cost: float = 0


class _V1Question(OpenCodeRecord, frozen=True):
    question: str
    options: tuple[Choice, ...] = ()
    multiple: bool = False
    custom: bool = True


class _Properties(OpenCodeRecord, frozen=True):
    session_id: str = ""
    id: str = ""
    request_id: str = ""
    info: msgspec.Raw = msgspec.Raw()
    part: _Part = _Part()
    status: Any = None
    error: _V1Error | None = None
    permission: str = ""
    patterns: tuple[str, ...] = ()
    metadata: dict[str, Any] = msgspec.field(default_factory=dict)
    tool: _Part = _Part()  # the call that asks
    questions: tuple[_V1Question, ...] = ()


class _V1Event(OpenCodeRecord, frozen=True):
    type: str
    properties: msgspec.Raw = msgspec.Raw()


class _V1Server(OpenCodeRecord, frozen=True):
    status: str
    error: str = ""


class _Offered(OpenCodeRecord, frozen=True):
    variants: dict[str, Any] = msgspec.field(default_factory=dict)
    limit: ModelLimit = ModelLimit()


class _Provider(OpenCodeRecord, frozen=True):
    id: str
    models: dict[str, _Offered]


class _Providers(OpenCodeRecord, frozen=True):
    providers: tuple[_Provider, ...]


class _Config(OpenCodeRecord, frozen=True):
    model: str = ""


_READ = ("session.", "message.updated", "message.part.updated", "permission.", "question.")


class OpenCodeV1(OpenCodeConversation):
    events = "/event"

    def __init__(self, sidecar: Sidecar, http: Http) -> None:
        super().__init__(sidecar, http)
        # A prompt that names no agent gets the default one, which would take a session out of plan mode.
        self._settings: dict[str, object] = {}
        self._busy = False
        self._reply: _V1Message | None = None
        self._posted: dict[str, str] = {}  # the message that each key became
        self._failure: _V1Error | None = None

    async def open(self) -> None:
        spec = self._sidecar.spec
        if not spec.resume:
            info = await self.http.call("POST", "/session", {}, result=SessionInfo)
        else:
            info = await self.look_up(spec.resume.session)
            if spec.resume.fork:
                fork = await self.http.call("POST", f"/session/{info.id}/fork", {}, result=SessionInfo)
                info = msgspec.structs.replace(info, id=fork.id)
                await self._move(fork.id, spec.cwd)
        model = ModelChoice.named(spec.model, None) if spec.model else info.model
        if spec.variant:
            await self._check_variant(model, spec.variant)
        self._choose(info.agent, model, spec.variant or (model.variant if model else None))
        server = (await self.http.call("GET", "/mcp", result=dict[str, _V1Server]))["cotal"]
        if server.status != "connected":
            raise CotalError(f"OpenCode did not take Cotal's tools ({server.error or server.status}).", "unavailable")
        self.enter(info)

    async def _move(self, session: str, folder: str) -> None:
        """Brings a copy here, since it stays in its original's folder, which may have moved."""
        move = {"sessionID": session, "destination": {"directory": folder}, "moveChanges": False}
        await self.http.send("POST", "/experimental/control-plane/move-session", move)

    async def _check_variant(self, model: ModelChoice | None, variant: str) -> None:
        """Refuses a variant that the model lacks. OpenCode 1 would run without it, and not say so."""
        model = model or ModelChoice.named((await self.http.call("GET", "/config", result=_Config)).model, None)
        for provider in (await self.http.call("GET", "/config/providers", result=_Providers)).providers:
            offered = provider.models.get(model.id) if provider.id == model.provider_id else None
            if offered and variant not in offered.variants:
                fix = f"use one of {', '.join(offered.variants)}" if offered.variants else "leave the variant out"
                raise CotalError(f"OpenCode's model {model} has no variant {quote(variant)}; {fix}.")

    def _choose(self, agent: str | None, model: ModelChoice | None, variant: str | None) -> None:
        choice = model and {"providerID": model.provider_id, "modelID": model.id}
        settings = {"agent": agent, "model": choice, "variant": variant}
        self._settings = {key: value for key, value in settings.items() if value}

    async def look_up(self, session: str) -> SessionInfo:
        return await self.http.call("GET", f"/session/{session}", result=SessionInfo)

    async def post(self, text: str, key: str | None = None) -> None:
        # OpenCode orders a session by message id, so we leave the id to it and mark the part.
        part = {"type": "text", "text": text} | ({"metadata": {"cotal": key}} if key else {})
        await self.http.send("POST", f"/session/{self.id}/prompt_async", {"parts": [part], **self._settings})

    async def interrupt(self) -> None:
        await self.http.send("POST", f"/session/{self.id}/abort")

    async def compact(self) -> None:
        if not isinstance(model := self._settings.get("model"), dict):
            raise CotalError("OpenCode has had no turn yet, so there is nothing to compact.", "failed-precondition")
        await self.http.send("POST", f"/session/{self.id}/summarize", model)
        (last,) = await self.http.call("GET", f"/session/{self.id}/message?limit=1", result=list[_V1StoredMessage])
        if failure := last.info.error:  # the call succeeds even then
            raise CotalError(
                f"OpenCode did not compact: {failure.data.get('message') or failure.name}", "failed-precondition"
            )

    async def context_windows(self) -> dict[str, int]:
        providers = (await self.http.call("GET", "/config/providers", result=_Providers)).providers
        return {f"{one.id}/{name}": model.limit.context for one in providers for name, model in one.models.items()}

    async def _answer_permission(self, request: str, decision: Decision) -> None:
        reply = {"reply": "once"} if decision.allow else {"reply": "reject", "message": denial(decision)}
        await self.http.send("POST", f"/permission/{request}/reply", reply)

    async def _answer_questions(self, asked: _Properties, decision: Decision) -> None:
        # A rejection would end the turn, and has no room for a reason.
        answers = decision.answers if decision.allow else [[denial(decision)]] * len(asked.questions)
        await self.http.send("POST", f"/question/{asked.id}/reply", {"answers": answers})

    async def withdraw(self, session: str, key: str) -> None:
        if message := self._posted.pop(key, None):
            await self.http.send("DELETE", f"/session/{session}/message/{message}")

    def attach(self) -> tuple[str, ...]:
        return ("attach", self.http.url, "--session", self.id)

    async def report(self, event: bytes) -> None:
        outer = msgspec.json.decode(event, type=_V1Event)
        if not outer.type.startswith(_READ):
            return
        about = msgspec.json.decode(outer.properties, type=_Properties)
        message = msgspec.json.decode(about.info, type=_V1Message) if outer.type == "message.updated" else None
        prompted = message is not None and message.role == "user" and message.summary is None  # repeats have one
        own = await self.follows(about.session_id, starting=prompted)
        match outer.type:
            case "permission.asked":
                arguments = self.arguments.get(about.tool.call_id, {})
                approval = permission_request(about.permission, about.patterns, about.metadata, arguments)
                self.asked(about.id, approval, functools.partial(self._answer_permission, about.id))
            case "question.asked":
                questions = (ChoiceQuestion(q.question, q.options, q.multiple, q.custom) for q in about.questions)
                approval = Approval(tool="a question", questions=tuple(questions))
                self.asked(about.id, approval, functools.partial(self._answer_questions, about))
            case "permission.replied" | "question.replied" | "question.rejected":
                self.session.approvals.closed(about.request_id)
            case "message.part.updated" if about.part.type == "step-finish":
                await self.step_ended(about.part.tokens.spend(about.part.cost), own=own)
            case "message.part.updated":
                self._part(about.part, own=own)
            case "message.updated" if own and message:
                self._message(message)
            case "session.status" if own and about.status["type"] != "idle":
                self._busy = True
                self.busy()
            case "session.updated" if own and b'"revert":' in bytes(about.info):  # the person has undone messages
                self.session.lost()
            case "session.compacted" if own:
                self.compacted()
            case "session.error" if own and about.error and about.error.name != "ContextOverflowError":
                self._failure = about.error
                if not self._busy:  # a prompt that names an unknown model, for one
                    self._end()
            case "session.idle" if own:
                self._end()

    def _message(self, message: _V1Message) -> None:
        if message.role == "user":
            if message.summary is None and (choice := message.model):
                self._choose(
                    message.agent, ModelChoice(provider_id=choice.provider_id, id=choice.model_id), choice.variant
                )
        elif self._reply is None or message.id > self._reply.id:
            self._reply = message
            for key in [key for key, posted in self._posted.items() if posted <= message.parent_id]:
                del self._posted[key]
                self.entered(key)

    def _part(self, part: _Part, *, own: bool) -> None:
        reply = self._reply if self._reply and self._reply.id == part.message_id and not self._reply.summary else None
        match part.type:
            case "step-start" if reply:  # sent with the first of the model's answer
                self.answering(f"{reply.provider_id}/{reply.model_id}")
            case "text" if own and "cotal" in part.metadata:
                self._posted[part.metadata["cotal"]] = part.message_id
            case "text" if reply and "end" in part.time:
                self.session.said(part.text)
            case "tool" if part.state.status == "running":
                self.tool_started(part.call_id, part.tool, part.state.input, own=own)
            case "tool" if part.state.status in ("completed", "error"):
                self.tool_finished(part.call_id, part.state.output or part.state.error, failed=bool(part.state.error))

    def _end(self) -> None:
        failure, self._failure, self._busy = self._failure, None, False
        if failure is None or failure.name == "MessageAbortedError":
            self.ended(interrupted=failure is not None)
        else:
            self.ended(error=str(failure.data.get("message") or failure.name), kind=failure.kind)
