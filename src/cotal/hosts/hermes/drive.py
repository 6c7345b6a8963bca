"""Runs Hermes with our plugin, and reads what the plugin relays.

Hermes takes injected text for typing, and would run its /commands and read its @files. So a wake is a fixed sentence,
and mail goes in through hooks: as context when a turn starts, and after a tool's result.
"""

import asyncio
import functools
import itertools
import time
from typing import Any

from msgspec import Struct

from cotal.features.approvals.client import denial
from cotal.features.approvals.contract import Approval, Choice, ChoiceQuestion, Decision
from cotal.features.usage.contract import Spend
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
    model: str
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    total_tokens: int | None = None
    cost: float = 0  # also for a model whose price Hermes does not know
    window: int | None = None

    @property
    def spend(self) -> Spend:
        return Spend(
            input=self.input_tokens,
            output=self.output_tokens,
            cache_read=self.cache_read_tokens,
            cache_write=self.cache_write_tokens,
            cost_usd=self.cost if self.cost > 0 else None,
            model=self.model,
        )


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


class _HermesDialog(Struct, frozen=True):
    key: int
    command: str | None = None
    description: str | None = None
    question: str | None = None
    choices: tuple[str, ...] | None = None


class _Compression(Struct, frozen=True):
    changed: bool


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
        self._denials: list[str] = []  # Hermes's answer has no room for a reason, so it follows the tool's result
        self._compression: asyncio.Future[bool] | None = None
        self._session.wake_with(self._wake)
        self._session.usage.compact_with(self._compact)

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
        rpc.on("model/used", _HermesUsage, lambda usage: self._session.usage.spent(usage.spend))
        rpc.on("dialog/opened", _HermesDialog, functools.partial(self._asked, rpc))
        rpc.on("dialog/closed", _HermesDialog, lambda dialog: self._session.approvals.closed(dialog.key))
        rpc.on("compressed", _Compression, self._compressed)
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

    def _offer(self, *, mid_turn: bool, beside: str = "") -> str | None:
        page = self._session.offer(min(PAGE_UNITS - len(beside), self._session.result_bytes), mid_turn=mid_turn)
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

    async def _turn_started(self, conversation: _Conversation) -> str | None:
        self._typed_at = float("-inf")
        # A compaction, /branch and /resume all change the id, and fire no hook.
        if self._session.conversation not in (None, conversation.session):
            self._session.card.conversation_summarised()
        self._session.describe(model=conversation.model, conversation=conversation.session)
        self._session.turn_started()
        card = await self._session.card.write(PAGE_UNITS // 2) if self._session.card.due else ""
        return "\n\n".join(filter(None, [card, self._offer(mid_turn=False, beside=card)])) or None

    def _answered(self, answer: _HermesAnswer) -> None:
        for key in answer.missing:
            self._session.cut(key)
        if not answer.has_kept:
            self._session.lost()
        for key in answer.carried:
            self._session.entered(key)
        self._session.answered()
        self._session.said(answer.text)
        self._session.usage.spent(answer.usage.spend)
        self._session.usage.context(answer.usage.total_tokens, answer.usage.window)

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
        denials, self._denials = self._denials, []
        return "\n\n".join(filter(None, [*denials, self._offer(mid_turn=True)])) or None

    def _asked(self, rpc: Rpc, dialog: _HermesDialog) -> None:
        async def answer(decision: Decision) -> None:
            if dialog.question is None:
                text = "once" if decision.allow else "deny"
            else:
                text = decision.answers[0][0] if decision.allow else denial(decision)
            if reason := dialog.question is None and decision.reason and denial(decision):
                self._denials.append(reason)  # now, since the tool may finish before the call returns
            if not await rpc.call("answer", {"key": dialog.key, "text": text}, bool):
                self._denials = [other for other in self._denials if other is not reason]
                raise CotalError("That was answered in Hermes's terminal first.", "not-found")

        if dialog.question is None:
            details, note = dialog.command or "", dialog.description or ""
            approval = Approval(tool="terminal", details=details, format="command", note=note)
        else:
            question = ChoiceQuestion(dialog.question, tuple(map(Choice, dialog.choices or ())))
            approval = Approval(tool="a question", questions=(question,))
        self._session.approvals.opened(dialog.key, approval, answer)

    async def _compact(self) -> None:
        self._compression = asyncio.get_running_loop().create_future()
        self._type("/compress")
        if not await self._compression:
            raise CotalError("Hermes left its conversation as it was: its terminal says why.", "failed-precondition")

    def _compressed(self, compression: _Compression) -> None:
        if compression.changed:
            self._session.usage.context(None)
            self._session.summarised()
        if self._compression and not self._compression.done():
            self._compression.set_result(compression.changed)

    def _turn_ended(self, outcome: _Outcome) -> None:
        self._denials.clear()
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
