"""Runs pi with our extension, and reads what the extension relays."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from cotal.features.usage.contract import ContextSize, Spend
from cotal.hosts.host import LaunchSpec, flags_from
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.run import Sidecar, main
from cotal.hosts.sidecar.tools import relay_variables
from cotal.wire.errors import CotalError

_WRITERS = ("write", "edit")
_COMPACTING = "pi is compacting"


class _Started(Struct, frozen=True):
    id: str
    model: str | None = None


class _PiEvent(Struct, frozen=True):
    aborted: bool = False
    title: str | None = None


class _PiToolCall(Struct, frozen=True, rename="camel"):
    tool_call_id: str
    tool_name: str
    input: dict[str, Any]
    cwd: str


class _PiBlock(Struct, frozen=True):
    text: str = ""  # thinking, images and tool calls have none


class _PiCost(Struct, frozen=True):
    total: float = 0  # also for a model whose price pi does not know


class _PiUsage(Struct, frozen=True, rename="camel"):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: _PiCost = _PiCost()

    def spend(self) -> Spend:
        read, written, cost = self.cache_read, self.cache_write, self.cost.total or None
        return Spend(input=self.input, output=self.output, cache_read=read, cache_write=written, cost_usd=cost)


class _PiMessage(Struct, frozen=True, rename="camel"):
    role: str
    content: str | tuple[_PiBlock, ...] = ""
    custom_type: str = ""
    details: Any = None
    stop_reason: str = ""
    error_message: str = ""
    usage: _PiUsage = _PiUsage()
    provider: str = ""
    model: str = ""
    tool_call_id: str = ""
    is_error: bool = False

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(block.text for block in self.content)


class Extension:
    """Our end of the extension, which connects again for each conversation that the person opens."""

    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._session = sidecar.session
        self._rpc: Rpc | None = None
        self._kickoff = sidecar.spec.prompt
        self._reply = _PiMessage("assistant")
        self._session.send_with(self._show)
        self._session.usage.compact_with(self._compact)

    def connected(self, rpc: Rpc) -> None:
        sidecar, session = self._sidecar, self._session
        rpc.on("system", _PiEvent, lambda _: sidecar.system_prompt)
        rpc.on("session_start", _Started, lambda started: self._started(rpc, started))
        rpc.on("session_shutdown", _PiEvent, lambda _: session.not_ready())
        rpc.on("session_tree", _PiEvent, lambda _: session.lost())
        rpc.on("agent_start", _PiEvent, self._turn_started)
        rpc.on("message_end", _PiMessage, self._message)
        rpc.on("tool_call", _PiToolCall, self._tool_call)
        rpc.on("turn_end", _PiEvent, lambda _: session.results_entered())  # pi's turn is one model response
        rpc.on("agent_settled", _PiEvent, self._turn_ended)
        rpc.on("ui_prompt_start", _PiEvent, lambda event: session.blocked("a dialog", event.title or ""))
        rpc.on("ui_prompt_end", _PiEvent, lambda _: session.unblocked())
        rpc.on("session_before_compact", _PiEvent, lambda _: session.hold(_COMPACTING))
        rpc.on("session_compact", _PiUsage, lambda usage: sidecar.nursery.start(self._compacted(usage)))
        rpc.on("context", ContextSize, lambda size: session.usage.context(size.tokens, size.window))
        rpc.on("session_compact_failed", _PiEvent, lambda _: session.lift(_COMPACTING))

    async def _show(self, key: str, text: str, *, wakes: bool = True) -> None:
        assert self._rpc
        await self._rpc.notify("show", {"key": key, "text": text, "wakes": wakes})

    async def _started(self, rpc: Rpc, started: _Started) -> None:
        self._rpc = rpc
        if started.id != self._session.conversation:  # /reload keeps the conversation
            self._session.started(model=started.model, conversation=started.id)
            await self._show("", await self._session.card.write(), wakes=False)
        if started.model is None:
            self._session.blocked("pi has no model: type /login in its terminal")
        kickoff, self._kickoff = self._kickoff, None
        if kickoff and started.model:
            await rpc.notify("prompt", {"text": kickoff})  # wakes wait for its turn, or pi would refuse it as busy
        else:
            self._session.ready()

    def _turn_started(self, _: _PiEvent) -> None:
        self._session.ready()
        if not self._session.in_turn:  # a retry starts pi's loop again within one turn
            self._reply = _PiMessage("assistant")
            self._session.turn_started()

    def _message(self, message: _PiMessage) -> None:
        if message.custom_type == "cotal":
            self._session.entered(message.details["key"])
        elif message.role == "toolResult":
            self._session.tool_ended(message.tool_call_id, message.text, failed=message.is_error)
            self._session.progressed()
        elif message.role == "assistant":
            self._reply = message
            self._session.usage.uses_model(message.model and f"{message.provider}/{message.model}")
            self._session.usage.spent(message.usage.spend())
            self._session.said(message.text)
            if message.stop_reason not in ("error", "aborted"):
                self._session.answered()

    async def _tool_call(self, call: _PiToolCall) -> str | None:
        """Gives the reason to stop the call, if there is one."""
        await self._session.wait_out_pause()
        self._session.tool_started(call.tool_name, call.input, call.tool_call_id)
        if call.tool_name in _WRITERS and isinstance(path := call.input.get("path"), str):
            return await self._session.before_write([path], call.cwd)
        return None

    def _turn_ended(self, event: _PiEvent) -> None:
        self._session.kept()
        if event.aborted or self._reply.stop_reason == "aborted":
            self._session.interrupted()
        elif self._reply.stop_reason == "error":
            self._session.turn_failed(self._reply.error_message)  # pi gives only words, most often after a status
        else:
            self._session.turn_ended()

    async def _compact(self) -> None:
        if self._rpc is None:
            raise CotalError("pi has no conversation yet, so there is nothing to compact.", "failed-precondition")
        if problem := await self._rpc.call("compact", {}, str):
            raise CotalError(f"pi did not compact: {problem}", "failed-precondition")

    async def _compacted(self, usage: _PiUsage) -> None:
        self._session.usage.spent(usage.spend())
        self._session.usage.context(None)
        self._session.summarised()
        try:
            await self._show("", await self._session.card.write(), wakes=False)
        except CotalError:
            return  # pi has exited
        self._session.lift(_COMPACTING)


def arguments(spec: LaunchSpec) -> list[str]:
    resume = {"fork" if spec.resume.fork else "session": spec.resume.session} if spec.resume else {}
    chosen = {"model": spec.model, "thinking": spec.variant, **resume}
    return list(flags_from(spec.options | {key: value for key, value in chosen.items() if value}, joined=False))


async def drive(sidecar: Sidecar) -> int:
    extension = Extension(sidecar)
    socket = await sidecar.relay(extension.connected)
    argv = [sidecar.program.path, "--extension", str(Path(__file__).with_name("relay.mjs")), *arguments(sidecar.spec)]
    return await sidecar.attend(await sidecar.processes.terminal(argv, relay_variables(socket)))


if __name__ == "__main__":
    main(drive)
