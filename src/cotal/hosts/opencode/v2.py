"""OpenCode 2's API, which has an inbox for each session and an event for each step."""

import asyncio
from typing import Any, Generic, TypeVar

import msgspec

from cotal.hosts.opencode.conversation import OpenCodeConversation
from cotal.hosts.opencode.http import Http
from cotal.hosts.opencode.protocol import ModelChoice, OpenCodeRecord, SessionInfo, StepTokens
from cotal.hosts.sidecar.run import Sidecar
from cotal.wire.errors import CotalError

T = TypeVar("T")

_OURS = "msg_cotal"
_ADOPT_SECONDS = 0.5  # it takes in a server's tools 100 ms after connecting, and no event says so


class _V2Answer(OpenCodeRecord, Generic[T], frozen=True):
    data: T


class _V2Server(OpenCodeRecord, frozen=True):
    name: str
    status: dict[str, Any]


class _Text(OpenCodeRecord, frozen=True):
    text: str = ""


class _Item(OpenCodeRecord, frozen=True):
    type: str = ""


class _V2Error(OpenCodeRecord, frozen=True):
    message: str = ""


class _Form(OpenCodeRecord, frozen=True):
    id: str = ""
    title: str = ""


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
    error: _V2Error = _V2Error()
    action: str = ""
    resources: tuple[str, ...] = ()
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

    async def post(self, text: str, key: str | None = None) -> None:
        prompt = {"id": key and _OURS + key, "text": text, "delivery": "steer"}
        await self.http.send("POST", f"/api/session/{self.id}/prompt", prompt)

    async def interrupt(self) -> None:
        await self.http.send("POST", f"/api/session/{self.id}/interrupt")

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
                self.asked(data.id, data.action, f"{data.action}: {', '.join(data.resources)}")
            case "form.created":
                self.asked(data.form.id, "a question", data.form.title)
            case "permission.replied" | "form.replied" | "form.cancelled":
                self.replied(data.request_id or data.id)
            case "session.tool.input.started":
                self._tools[data.id] = data.name
            case "session.tool.called":
                self.tool_started(data.id, self._tools.pop(data.id, "tool"), data.input, own=own)
            case "session.tool.success" | "session.tool.failed":
                result = data.error.message or "\n".join(part.text for part in data.content)
                self.tool_finished(data.id, result, failed=bool(data.error.message))
            case "session.step.ended":
                self.step_ended(data.tokens.spent, own=own)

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
            case "execution.succeeded":
                self.ended()
            case "execution.interrupted":
                self.ended(interrupted=True)
            case "execution.failed":
                self.ended(error=data.error.message)
