"""OpenCode 1's API, whose events are snapshots of messages and of their parts."""

from typing import Any

import msgspec

from cotal.hosts.opencode.conversation import OpenCodeConversation
from cotal.hosts.opencode.http import Http
from cotal.hosts.opencode.protocol import ModelChoice, OpenCodeRecord, SessionInfo, StepTokens
from cotal.hosts.sidecar.run import Sidecar
from cotal.wire.errors import CotalError
from cotal.wire.names import quote


class _Choice(OpenCodeRecord, frozen=True):
    provider_id: str
    model_id: str
    variant: str | None = None


class _V1Message(OpenCodeRecord, frozen=True):
    id: str
    role: str
    agent: str | None = None
    model: _Choice | None = None  # a user message's
    parent_id: str = ""  # a reply's: the newest user message in its request
    provider_id: str = ""
    model_id: str = ""
    summary: Any = None  # true on the reply that compacts the session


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


class _V1Error(OpenCodeRecord, frozen=True):
    name: str
    data: dict[str, Any] = msgspec.field(default_factory=dict)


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


class _V1Event(OpenCodeRecord, frozen=True):
    type: str
    properties: msgspec.Raw = msgspec.Raw()


class _V1Server(OpenCodeRecord, frozen=True):
    status: str
    error: str = ""


class _Offered(OpenCodeRecord, frozen=True):
    variants: dict[str, Any] = msgspec.field(default_factory=dict)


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
                self.asked(about.id, about.permission, f"{about.permission}: {', '.join(about.patterns)}")
            case "question.asked":
                self.asked(about.id, "a question")
            case "permission.replied" | "question.replied" | "question.rejected":
                self.replied(about.request_id)
            case "message.part.updated":
                self._part(about.part, own=own)
            case "message.updated" if own and message:
                self._message(message)
            case "session.status" if own and about.status["type"] != "idle":
                self._busy = True
                self.busy()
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
            case "step-finish":
                self.step_ended(part.tokens.spent, own=own)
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
            self.ended(error=str(failure.data.get("message") or failure.name))
