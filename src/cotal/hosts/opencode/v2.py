"""OpenCode 2's API, which has an inbox for each session and an event for each step."""

import asyncio
from typing import Any, Generic, TypeVar

import msgspec

from cotal.hosts.host import LaunchSpec
from cotal.hosts.opencode.api import Api, Info, Listener, Model, Record, Tokens
from cotal.hosts.opencode.http import Http
from cotal.wire.errors import CotalError

T = TypeVar("T")

_OURS = "msg_cotal"
_ADOPT_SECONDS = 0.5  # it takes in a server's tools 100 ms after connecting, and no event says so


class _Answer(Record, Generic[T], frozen=True):
    data: T


class _Server(Record, frozen=True):
    name: str
    status: dict[str, Any]


class _Text(Record, frozen=True):
    text: str = ""


class _Item(Record, frozen=True):
    type: str = ""


class _Error(Record, frozen=True):
    message: str = ""


class _Form(Record, frozen=True):
    id: str = ""
    title: str = ""


class _Data(Record, frozen=True):
    session_id: str = ""
    id: str = ""
    request_id: str = ""
    inbox_id: str = ""
    item: _Item = _Item()
    model: Model | None = None
    name: str = ""
    text: str = ""
    input: dict[str, object] = msgspec.field(default_factory=dict)
    content: tuple[_Text, ...] = ()
    tokens: Tokens = Tokens()
    error: _Error = _Error()
    action: str = ""
    resources: tuple[str, ...] = ()
    form: _Form = _Form()


class _Event(Record, frozen=True):
    type: str
    data: msgspec.Raw = msgspec.Raw()


class V2(Api):
    events = "/api/event"

    def __init__(self, http: Http) -> None:
        super().__init__(http)
        self._model = ""
        self._tools: dict[str, str] = {}  # a call's name and its arguments come in separate events

    async def open(self, spec: LaunchSpec) -> Info:
        if not spec.resume:
            info = await self._call("POST", "/session", {}, Info)
        elif spec.resume.fork:
            info = await self._call("POST", f"/session/{spec.resume.session}/fork", {}, Info)
            # A copy stays in its original's folder, which may have moved.
            await self.http.send("POST", f"/api/session/{info.id}/move", {"directory": spec.cwd})
        else:
            info = await self.session(spec.resume.session)
        await self._connected()
        await asyncio.sleep(_ADOPT_SECONDS)
        if spec.model or spec.variant:
            name = spec.model or str(info.model or await self._call("GET", "/model/default", None, Model))
            info = msgspec.structs.replace(info, model=Model.named(name, spec.variant))
            await self.http.send("POST", f"/api/session/{info.id}/model", {"model": info.model})
        return info

    async def _connected(self) -> None:
        """It connects to MCP servers in the background, and a turn does not wait for that."""
        async with self.http.events(self.events) as events:
            while True:
                servers = await self._call("GET", "/mcp", None, list[_Server])
                status = next((server.status for server in servers if server.name == "cotal"), {})
                if status.get("status") == "connected":
                    return
                if status.get("status") not in (None, "pending", "connecting"):
                    why = status.get("error") or status["status"]
                    raise CotalError(f"OpenCode did not take Cotal's tools ({why}).", "unavailable")
                while b"mcp.status.changed" not in await anext(events):
                    pass

    async def _call(self, method: str, path: str, body: object, result: type[T]) -> T:
        return (await self.http.call(method, f"/api{path}", body, result=_Answer[result])).data  # type: ignore[valid-type]

    async def session(self, session: str) -> Info:
        return await self._call("GET", f"/session/{session}", None, Info)

    async def post(self, session: str, text: str, key: str | None = None) -> None:
        prompt = {"id": key and _OURS + key, "text": text, "delivery": "steer"}
        await self.http.send("POST", f"/api/session/{session}/prompt", prompt)

    async def interrupt(self, session: str) -> None:
        await self.http.send("POST", f"/api/session/{session}/interrupt")

    async def withdraw(self, session: str, key: str) -> None:
        await self.http.send("DELETE", f"/api/session/{session}/inbox/{_OURS}{key}")

    def attach(self, session: str) -> tuple[str, ...]:
        return ("--server", self.http.url, "--session", session)

    async def report(self, event: bytes, listener: Listener) -> None:
        outer = msgspec.json.decode(event, type=_Event)
        if not outer.type.startswith(("session.", "permission.", "form.")) or outer.type.endswith(".delta"):
            return
        data = msgspec.json.decode(outer.data, type=_Data)
        prompted = outer.type == "session.inbox.enqueued" and data.item.type == "user"
        if own := await listener.follows(data.session_id, starting=prompted):
            self._own(outer.type, data, listener)
        match outer.type:
            case "permission.asked":
                listener.asked(data.id, data.action, f"{data.action}: {', '.join(data.resources)}")
            case "form.created":
                listener.asked(data.form.id, "a question", data.form.title)
            case "permission.replied" | "form.replied" | "form.cancelled":
                listener.replied(data.request_id or data.id)
            case "session.tool.input.started":
                self._tools[data.id] = data.name
            case "session.tool.called":
                listener.tool_started(data.id, self._tools.pop(data.id, "tool"), data.input, own=own)
            case "session.tool.success" | "session.tool.failed":
                result = data.error.message or "\n".join(part.text for part in data.content)
                listener.tool_finished(data.id, result, failed=bool(data.error.message))
            case "session.step.ended":
                listener.step_ended(data.tokens.spent, own=own)

    def _own(self, kind: str, data: _Data, listener: Listener) -> None:
        match kind.removeprefix("session."):
            case "inbox.delivered" if data.inbox_id.startswith(_OURS):
                listener.entered(data.inbox_id.removeprefix(_OURS))
            case "execution.started":
                listener.busy()
            case "step.started":  # also sent for a request that failed
                self._model = str(data.model)
            case "text.started" | "reasoning.started" | "tool.input.started" | "step.ended":
                listener.answering(self._model)
            case "text.ended":
                listener.said(data.text)
            case "compaction.ended":
                listener.compacted()
            case "execution.succeeded":
                listener.ended()
            case "execution.interrupted":
                listener.ended(interrupted=True)
            case "execution.failed":
                listener.ended(error=data.error.message)
