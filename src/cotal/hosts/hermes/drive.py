"""Runs Hermes with our plugin, and reads what the plugin relays.

Hermes takes injected text for typing, and would run its /commands and read its @files. So a wake is a fixed sentence,
and mail goes in through hooks: as context when a turn starts, and after a tool's result.
"""

import asyncio
import itertools
import time
from typing import Any

from msgspec import Struct

from cotal.agent.transcript import describe_call
from cotal.hosts.patches import patched_files
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.run import Sidecar, main
from cotal.hosts.sidecar.tools import ToolServer
from cotal.inbox.failures import FailureKind
from cotal.inbox.paging import Page
from cotal.inbox.state import Wake
from cotal.tools.definition import Call
from cotal.tools.protocol import notification
from cotal.wire.errors import CotalError
from cotal.wire.names import quote

PAGE_UNITS = 9_500  # from 10,000 characters on, Hermes moves a hook's context to a file
_TURN_START_SECONDS = 30  # its first turn begins by building the agent
_KINDS: dict[str, FailureKind] = {
    **dict.fromkeys(("rate_limit", "upstream_rate_limit"), "limit"),
    **dict.fromkeys(("overloaded", "server_error", "timeout"), "outage"),
    **dict.fromkeys(("auth", "auth_permanent", "billing"), "login"),
}


class _Nothing(Struct, frozen=True):
    pass


class _Conversation(Struct, frozen=True):
    session: str
    model: str
    empty: bool = False


class _HermesUsage(Struct, frozen=True):
    total_tokens: int = 0


class _HermesAnswer(Struct, frozen=True):
    carried: tuple[int, ...]
    missing: tuple[int, ...]
    has_kept: bool  # the request held the pages that earlier turns left unanswered
    text: str
    usage: _HermesUsage


class _HermesToolCall(Struct, frozen=True):
    key: str
    name: str
    arguments: dict[str, Any]
    own: bool  # else a subagent's


class _ToolResult(Struct, frozen=True):
    key: str
    result: str
    failed: bool


class _Approval(Struct, frozen=True):
    command: str


class _Outcome(Struct, frozen=True):
    completed: bool = False
    interrupted: bool = False
    error: str = ""
    reason: str = ""
    kept: tuple[int, ...] = ()


class Plugin:
    """Our end of the plugin."""

    def __init__(self, sidecar: Sidecar) -> None:
        self.up: asyncio.Future[_Conversation] = asyncio.get_running_loop().create_future()
        self._sidecar = sidecar
        self._session = sidecar.session
        self._keys = itertools.count()
        self._typed_at = float("-inf")  # when we last typed a prompt whose turn has not begun
        self._session.wake_with(self._wake)

    def tool_server(self, *arguments: Any) -> ToolServer:
        plugin = self

        class Watched(ToolServer):
            def delivered(self, call: Call, page: Page) -> None:
                plugin.watch(page)

        server = Watched(*arguments)
        self._write = server.write
        return server

    def connected(self, rpc: Rpc) -> None:
        rpc.on("system", _Nothing, lambda _: self._sidecar.system_prompt)
        rpc.on("ready", _Conversation, self.up.set_result)
        rpc.on("reset", _Conversation, self._reset)
        rpc.on("turn/started", _Conversation, self._turn_started)
        rpc.on("model/answered", _HermesAnswer, self._answered)
        rpc.on("tool/started", _HermesToolCall, self._tool_started)
        rpc.on("tool/may-run", _Nothing, lambda _: self._session.wait_out_pause())
        rpc.on("tool/finished", _ToolResult, self._tool_finished)
        rpc.on("approval/asked", _Approval, self._asked)
        rpc.on("approval/answered", _Nothing, lambda _: self._session.unblocked())
        rpc.on("turn/ended", _Outcome, self._turn_ended)

    def _type(self, text: str) -> None:
        self._write(notification("type", {"text": text}))

    def _prompt(self, text: str) -> None:
        self._typed_at = time.monotonic()
        self._type(text)

    async def _wake(self, wake: Wake) -> None:
        # Each line that we type is a turn, so one that still waits in the queue is not typed again.
        if not self._session.in_turn and time.monotonic() > self._typed_at + _TURN_START_SECONDS:
            self._prompt(wake.text)

    def watch(self, page: Page) -> str:
        """Has the plugin say when the model has answered a request that held this page."""
        self._session.returned(page, key := next(self._keys))
        self._write(notification("watch", {"key": key, "text": page.text}))
        return page.text

    def _offer(self, *, mid_turn: bool) -> str | None:
        page = self._session.offer(min(PAGE_UNITS, self._session.result_bytes), mid_turn=mid_turn)
        return self.watch(page) if page else None

    def begin(self, conversation: _Conversation) -> None:
        spec = self._sidecar.spec
        if spec.resume and spec.resume.fork:
            if conversation.empty:  # Hermes would stay up, and fail each turn without a hook
                session = quote(spec.resume.session)
                raise CotalError(f"Hermes has no session {session}; see `hermes sessions list`.", "not-found")
            self._type("/branch")
            conversation = _Conversation("", conversation.model)  # the copy's id comes with its first turn
        elif spec.resume and conversation.empty:
            self._type("/new now")  # Hermes does not keep a session that never had a turn
        self._reset(conversation)
        if spec.prompt:
            self._prompt(spec.prompt)
        self._session.ready()

    def _reset(self, conversation: _Conversation) -> None:
        self._session.started(model=conversation.model, conversation=conversation.session)
        if variant := self._sidecar.spec.variant:
            self._type(f"/reasoning {variant}")  # lasts for one conversation, and is not saved

    def _turn_started(self, conversation: _Conversation) -> str | None:
        self._typed_at = float("-inf")
        # A compaction, /branch and /resume all change the id, and fire no hook.
        self._session.describe(model=conversation.model, conversation=conversation.session)
        self._session.turn_started()
        return self._offer(mid_turn=False)

    def _answered(self, answer: _HermesAnswer) -> None:
        for key in answer.missing:
            self._session.cut(key)
        if not answer.has_kept:
            self._session.lost()
        for key in answer.carried:
            self._session.entered(key)
        self._session.answered()
        self._session.said(answer.text)
        self._session.used(answer.usage.total_tokens)

    async def _tool_started(self, call: _HermesToolCall) -> str | None:
        """Gives the reason to stop the call, if there is one."""
        if call.own:
            self._session.tool_started(call.name, call.arguments, call.key)
        if call.name not in ("write_file", "patch"):
            return None
        paths = [call.arguments.get("path"), *patched_files(str(call.arguments.get("patch")))]
        return await self._session.before_write([str(path) for path in paths if path], self._sidecar.spec.cwd)

    def _tool_finished(self, result: _ToolResult) -> str | None:
        self._session.tool_ended(result.key, result.result, failed=result.failed)
        self._session.progressed()
        return self._offer(mid_turn=True)

    def _asked(self, approval: _Approval) -> None:
        self._session.blocked("terminal", describe_call("terminal", {"command": approval.command}))

    def _turn_ended(self, outcome: _Outcome) -> None:
        for key in outcome.kept:
            self._session.entered(key)
        self._session.kept()
        if outcome.completed and not outcome.interrupted and not outcome.error:
            self._session.turn_ended()
        elif outcome.interrupted:
            self._session.interrupted()
        else:
            error = outcome.error or "Hermes stopped before the model had finished"
            self._session.turn_failed(error, _KINDS.get(outcome.reason, "other"))


async def drive(sidecar: Sidecar) -> int:
    spec, plugin = sidecar.spec, Plugin(sidecar)
    socket = await sidecar.relay(plugin.connected, plugin.tool_server)
    argv = [sidecar.program.path, "chat", "--cli"]  # its newer UI gives a plugin no way to start a turn
    argv += [f"--model={spec.model}"] if spec.model else []
    argv += [f"--resume={spec.resume.session}", "--no-restore-cwd"] if spec.resume else []
    hermes = await sidecar.processes.terminal(argv, {"COTAL_HERMES_SOCKET": socket})
    plugin.begin(await sidecar.until(plugin.up, hermes))
    return await sidecar.attend(hermes)


if __name__ == "__main__":
    main(drive)
