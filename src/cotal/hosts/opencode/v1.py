"""OpenCode 1's API, whose events are snapshots of messages and of their parts."""

from typing import Any

import msgspec

from cotal.hosts.host import LaunchSpec
from cotal.hosts.opencode.api import Api, Info, Listener, Model, Record, Tokens
from cotal.hosts.opencode.http import Http
from cotal.wire.errors import CotalError
from cotal.wire.names import quote


class _Choice(Record, frozen=True):
    provider_id: str
    model_id: str
    variant: str | None = None


class _Message(Record, frozen=True):
    id: str
    role: str
    agent: str | None = None
    model: _Choice | None = None  # a user message's
    parent_id: str = ""  # a reply's: the newest user message in its request
    provider_id: str = ""
    model_id: str = ""
    summary: Any = None  # true on the reply that compacts the session


class _ToolState(Record, frozen=True):
    status: str = ""
    input: dict[str, object] = msgspec.field(default_factory=dict)
    output: str = ""
    error: str = ""


class _Part(Record, frozen=True):
    type: str = ""
    message_id: str = ""
    text: str = ""
    metadata: dict[str, Any] = msgspec.field(default_factory=dict)
    time: dict[str, float] = msgspec.field(default_factory=dict)
    tool: str = ""
    call_id: str = ""
    state: _ToolState = _ToolState()
    tokens: Tokens = Tokens()


class _Error(Record, frozen=True):
    name: str
    data: dict[str, Any] = msgspec.field(default_factory=dict)


class _Properties(Record, frozen=True):
    session_id: str = ""
    id: str = ""
    request_id: str = ""
    info: msgspec.Raw = msgspec.Raw()
    part: _Part = _Part()
    status: Any = None
    error: _Error | None = None
    permission: str = ""
    patterns: tuple[str, ...] = ()


class _Event(Record, frozen=True):
    type: str
    properties: msgspec.Raw = msgspec.Raw()


class _Server(Record, frozen=True):
    status: str
    error: str = ""


class _Offered(Record, frozen=True):
    variants: dict[str, Any] = msgspec.field(default_factory=dict)


class _Provider(Record, frozen=True):
    id: str
    models: dict[str, _Offered]


class _Providers(Record, frozen=True):
    providers: tuple[_Provider, ...]


class _Config(Record, frozen=True):
    model: str = ""


_READ = ("session.", "message.updated", "message.part.updated", "permission.", "question.")


class V1(Api):
    events = "/event"

    def __init__(self, http: Http) -> None:
        super().__init__(http)
        # A prompt that names no agent gets the default one, which would take a session out of plan mode.
        self._settings: dict[str, object] = {}
        self._busy = False
        self._reply: _Message | None = None
        self._posted: dict[str, str] = {}  # the message that each key became
        self._failure: _Error | None = None

    async def open(self, spec: LaunchSpec) -> Info:
        if not spec.resume:
            info = await self.http.call("POST", "/session", {}, result=Info)
        else:
            info = await self.session(spec.resume.session)
            if spec.resume.fork:
                fork = await self.http.call("POST", f"/session/{info.id}/fork", {}, result=Info)
                info = msgspec.structs.replace(info, id=fork.id)
                await self._move(fork.id, spec.cwd)
        model = Model.named(spec.model, None) if spec.model else info.model
        if spec.variant:
            await self._check_variant(model, spec.variant)
        self._choose(info.agent, model, spec.variant or (model.variant if model else None))
        server = (await self.http.call("GET", "/mcp", result=dict[str, _Server]))["cotal"]
        if server.status != "connected":
            raise CotalError(f"OpenCode did not take Cotal's tools ({server.error or server.status}).", "unavailable")
        return info

    async def _move(self, session: str, folder: str) -> None:
        """Brings a copy here, since it stays in its original's folder, which may have moved."""
        move = {"sessionID": session, "destination": {"directory": folder}, "moveChanges": False}
        await self.http.send("POST", "/experimental/control-plane/move-session", move)

    async def _check_variant(self, model: Model | None, variant: str) -> None:
        """OpenCode 1 would run without a variant that the model lacks, and not say so."""
        model = model or Model.named((await self.http.call("GET", "/config", result=_Config)).model, None)
        for provider in (await self.http.call("GET", "/config/providers", result=_Providers)).providers:
            offered = provider.models.get(model.id) if provider.id == model.provider_id else None
            if offered and variant not in offered.variants:
                fix = f"use one of {', '.join(offered.variants)}" if offered.variants else "leave the variant out"
                raise CotalError(f"OpenCode's model {model} has no variant {quote(variant)}; {fix}.")

    def _choose(self, agent: str | None, model: Model | None, variant: str | None) -> None:
        choice = model and {"providerID": model.provider_id, "modelID": model.id}
        settings = {"agent": agent, "model": choice, "variant": variant}
        self._settings = {key: value for key, value in settings.items() if value}

    async def session(self, session: str) -> Info:
        return await self.http.call("GET", f"/session/{session}", result=Info)

    async def post(self, session: str, text: str, key: str | None = None) -> None:
        # OpenCode orders a session by message id, so we leave the id to it and mark the part.
        part = {"type": "text", "text": text} | ({"metadata": {"cotal": key}} if key else {})
        await self.http.send("POST", f"/session/{session}/prompt_async", {"parts": [part], **self._settings})

    async def interrupt(self, session: str) -> None:
        await self.http.send("POST", f"/session/{session}/abort")

    async def withdraw(self, session: str, key: str) -> None:
        if message := self._posted.pop(key, None):
            await self.http.send("DELETE", f"/session/{session}/message/{message}")

    def attach(self, session: str) -> tuple[str, ...]:
        return ("attach", self.http.url, "--session", session)

    async def report(self, event: bytes, listener: Listener) -> None:
        outer = msgspec.json.decode(event, type=_Event)
        if not outer.type.startswith(_READ):
            return
        about = msgspec.json.decode(outer.properties, type=_Properties)
        message = msgspec.json.decode(about.info, type=_Message) if outer.type == "message.updated" else None
        prompted = message is not None and message.role == "user" and message.summary is None  # repeats have one
        own = await listener.follows(about.session_id, starting=prompted)
        match outer.type:
            case "permission.asked":
                listener.asked(about.id, about.permission, f"{about.permission}: {', '.join(about.patterns)}")
            case "question.asked":
                listener.asked(about.id, "a question")
            case "permission.replied" | "question.replied" | "question.rejected":
                listener.replied(about.request_id)
            case "message.part.updated":
                self._part(about.part, listener, own=own)
            case "message.updated" if own and message:
                self._message(message, listener)
            case "session.status" if own and about.status["type"] != "idle":
                self._busy = True
                listener.busy()
            case "session.compacted" if own:
                listener.compacted()
            case "session.error" if own and about.error and about.error.name != "ContextOverflowError":
                self._failure = about.error
                if not self._busy:  # a prompt that names an unknown model, for one
                    self._end(listener)
            case "session.idle" if own:
                self._end(listener)

    def _message(self, message: _Message, listener: Listener) -> None:
        if message.role == "user":
            if message.summary is None and (choice := message.model):
                self._choose(message.agent, Model(provider_id=choice.provider_id, id=choice.model_id), choice.variant)
        elif self._reply is None or message.id > self._reply.id:
            self._reply = message
            for key in [key for key, posted in self._posted.items() if posted <= message.parent_id]:
                del self._posted[key]
                listener.entered(key)

    def _part(self, part: _Part, listener: Listener, *, own: bool) -> None:
        reply = self._reply if self._reply and self._reply.id == part.message_id and not self._reply.summary else None
        match part.type:
            case "step-start" if reply:  # sent with the first of the model's answer
                listener.answering(f"{reply.provider_id}/{reply.model_id}")
            case "step-finish":
                listener.step_ended(part.tokens.spent, own=own)
            case "text" if own and "cotal" in part.metadata:
                self._posted[part.metadata["cotal"]] = part.message_id
            case "text" if reply and "end" in part.time:
                listener.said(part.text)
            case "tool" if part.state.status == "running":
                listener.tool_started(part.call_id, part.tool, part.state.input, own=own)
            case "tool" if part.state.status in ("completed", "error"):
                listener.tool_finished(
                    part.call_id, part.state.output or part.state.error, failed=bool(part.state.error)
                )

    def _end(self, listener: Listener) -> None:
        failure, self._failure, self._busy = self._failure, None, False
        if failure is None or failure.name == "MessageAbortedError":
            listener.ended(interrupted=failure is not None)
        else:
            listener.ended(error=str(failure.data.get("message") or failure.name))
