"""One ACP session: its turns, the mail in them, and its log.

A second prompt during a turn is cancelled by one agent, queued by another and refused by a third. So prompts go only
to an idle agent, and in the middle of a turn mail rides on the results of our own tools.
"""

import asyncio
import re
from collections import deque
from typing import Literal

import msgspec

from cotal.hosts.acp import protocol
from cotal.hosts.acp.approvals import ApprovalPrompts
from cotal.hosts.acp.console import BOLD, DIM, AcpConsole
from cotal.hosts.acp.launch import Acp
from cotal.hosts.acp.protocol import Permission, ToolCall
from cotal.hosts.acp.usage import AcpUsage
from cotal.hosts.sidecar.rpc import Rpc, RpcFailure
from cotal.hosts.sidecar.run import Sidecar
from cotal.inbox.failures import TEMPORARY, kind_of_text
from cotal.inbox.paging import Page, width
from cotal.inbox.state import Wake
from cotal.wire import limits
from cotal.wire.errors import CotalError

_BRIEFING = "Your standing instructions for this whole conversation:\n\n"
_SMALLEST_PAGE = 4_000
# Some agents report a failed request as one last chunk of text, and end the turn as usual.
_ERROR_TEXT = re.compile(r"\W*(Error|API Error|API call failed[^:\n]*|Execution failed): \S")
_COMPACT_COMMANDS = ("compact", "compress")
_WRITES = ("edit", "delete", "move")

# command: the agent's own, which no model reads.   probe: a retry that must add as little as it can.
_PromptKind = Literal["command", "probe", "message"]


class AcpConversation:
    def __init__(self, sidecar: Sidecar, host: Acp, rpc: Rpc) -> None:
        self.rpc = rpc
        self.id = ""
        self.console = AcpConsole(self.typed, self.interrupt)
        self.left = asyncio.Event()
        self._sidecar = sidecar
        self._session = sidecar.session
        self._host = host
        self._approvals = ApprovalPrompts(self.console, self._session.approvals, self.prompt)
        resumed = sidecar.spec.resume is not None
        self._usage = AcpUsage(self._session.usage, cumulative=host.cumulative_usage, resumed=resumed)
        self._compact_command: str | None = None
        self._prompts: deque[str] = deque()
        self._running = False
        self._briefed = False
        self._answered = False  # the model has said something since the last page
        self._calls: dict[str, str] = {}
        self._unfinished: set[str] = set()  # of those calls
        self._words = ""  # since the last tool call
        self._unshown = ""
        self._last_chunk = ""  # also since the last tool call
        self._session.wake_with(self._wake)
        self._session.usage.compact_with(self._compact)
        rpc.on_misread(self._session.misread)
        rpc.on("session/update", protocol.Updated, self._updated)
        rpc.on("session/request_permission", Permission, self._permission)

    # The person

    def typed(self, line: str) -> None:
        if line.strip() in ("/exit", "/quit"):
            self.left.set()
        elif not self._approvals.answer(line) and line.strip():
            self.prompt(line)

    def prompt(self, text: str) -> None:
        self.console.show(f"> {text}", BOLD)
        self._prompts.append(text)
        self.go_on()

    def interrupt(self) -> None:
        if self._running:
            self._sidecar.nursery.start(self._cancel())
        else:
            self.console.show("Nothing is running. Type /exit to leave.", DIM)

    async def _cancel(self) -> None:
        await self.rpc.notify("session/cancel", {"sessionId": self.id})
        self._approvals.cancel()

    # Turns

    async def _wake(self, _: Wake) -> None:
        self.go_on(woken=True)

    def go_on(self, *, woken: bool = False) -> None:
        if self._running or not self.id or not (self._prompts or woken):
            return
        text = self._prompts.popleft() if self._prompts else ""
        kind: _PromptKind = "command" if text.startswith("/") else "message"
        if kind == "command":
            blocks = [text]
            self._session.lost()  # it may clear or compact the conversation
            if text.split()[0][1:] in ("clear", *_COMPACT_COMMANDS):
                self._needs_briefing()
        else:
            blocks = [text] if text else []
            if page := self.offer(mid_turn=False):
                self._session.returned(page)
                self._session.results_entered()
                blocks.append(page.text)
                kind = "probe" if page.is_probe and not text else kind
            if not blocks:
                return
        self._start_turn(blocks, kind)

    def _start_turn(self, blocks: list[str], kind: _PromptKind) -> asyncio.Task[str | None]:
        self._running, self._answered, self._words = True, False, ""
        self._session.turn_started()
        return self._sidecar.nursery.start(self._turn(blocks, kind))

    async def _compact(self) -> None:
        """Runs the agent's own command, since the protocol has no method for it."""
        if self._compact_command is None:
            raise CotalError(f"{self._host.title} offers no command to compact.", "unimplemented")
        self._session.lost()
        self._needs_briefing()
        if problem := await asyncio.shield(self._start_turn([self._compact_command], "command")):
            raise CotalError(f"{self._host.title} did not compact: {problem}", "failed-precondition")

    def _needs_briefing(self) -> None:
        """Has the next prompt carry the instructions and the card again, since a summary may leave them out."""
        self._briefed = False
        self._session.summarised()

    def offer(self, *, mid_turn: bool, beside: str = "") -> Page | None:
        """Leases a page that fits together with the result that it goes `beside`, or the agent would cut it."""
        room = (self._session.result_bytes if mid_turn else limits.INBOX_BYTES) - width(beside)
        if room >= _SMALLEST_PAGE and (page := self._session.offer(room, mid_turn=mid_turn)):
            self.console.show(page.text, DIM)
            return page
        return None

    def returned(self, page: Page) -> None:
        self._session.returned(page)
        self._answered = False

    async def _turn(self, blocks: list[str], kind: _PromptKind) -> str | None:
        """Runs one turn. Returns why it did not end as usual, if it did not."""
        briefs = kind == "message"
        if briefs and not self._briefed:  # the protocol has no system prompt
            blocks = [f"{_BRIEFING}{self._sidecar.system_prompt}\n\n{await self._session.card.write()}\n\n", *blocks]
        prompt = [{"type": "text", "text": text} for text in blocks]
        failure = None
        try:
            answer = await self.rpc.call(
                "session/prompt", {"sessionId": self.id, "prompt": prompt}, protocol.PromptReply
            )
        except CotalError as error:
            failure = error.details if isinstance(error.details, RpcFailure) else RpcFailure(0, str(error))
            answer = protocol.PromptReply(stop_reason="error")
        if answer.stop_reason == "end_turn" and kind != "command" and _ERROR_TEXT.match(self._last_chunk):
            failure = RpcFailure(0, self._last_chunk)
        self._flush()
        self._host.after_turn(self._sidecar.spec)
        self._usage.count(answer.usage)
        # Gemini CLI also says end_turn when the model's answer was empty or blocked.
        if answer.stop_reason == "end_turn" and self._answered and not failure:
            self._briefed |= briefs
            self._session.results_entered()
            self._session.answered()
        self._running = False
        self._calls.clear()
        self._unfinished.clear()
        self._approvals.cancel()
        if failure and kind == "command":  # such as a compaction that it declines, which says nothing of its health
            self.console.show(f"The command failed: {failure}", BOLD)
            self._session.turn_ended()
        elif failure:
            self._failed(failure, briefs=briefs)
        elif answer.stop_reason == "end_turn":
            self._session.turn_ended()
        elif answer.stop_reason == "cancelled":
            self.console.show("Interrupted.", DIM)
            self._session.interrupted()
        else:
            self._failed(RpcFailure(0, answer.stop_reason), briefs=briefs)
        self.go_on()
        return str(failure) if failure else None if answer.stop_reason == "end_turn" else answer.stop_reason

    def _failed(self, failure: RpcFailure, *, briefs: bool) -> None:
        """Reports a failed turn. A prompt that the agent refused by itself may not have entered the conversation."""
        self.console.show(f"The turn failed: {failure}", BOLD)
        refused = self._host.failure_kind(failure)
        kind = refused or kind_of_text(str(failure))
        if self._host.keeps_failed_prompts and (refused or kind in TEMPORARY):
            self._briefed |= briefs
            self._session.kept()
        elif self._host.keeps_failed_prompts is not False:
            self._session.kept(for_sure=False)
        self._session.turn_failed(str(failure), kind)

    # What the agent reports

    def _updated(self, updated: protocol.Updated) -> None:
        match updated.update.get("sessionUpdate"):
            case "usage_update":
                self._usage.updated(msgspec.convert(updated.update, protocol.UsageUpdate))
            case "available_commands_update":
                offered = msgspec.convert(updated.update, protocol.AgentCommands).available_commands
                self._compact_command = next((f"/{one.name}" for one in offered if one.name in _COMPACT_COMMANDS), None)
            case _ if not self._running:  # a loaded session replays its history
                pass
            case "agent_message_chunk":
                chunk = msgspec.convert(updated.update, protocol.Chunk)
                self._say(chunk.content.text)
                if chunk.meta and chunk.meta.usage:
                    self._usage.count(chunk.meta.usage)
            case "tool_call" | "tool_call_update":
                self._tool(msgspec.convert(updated.update, ToolCall))

    def _say(self, text: str) -> None:
        self._answered = self._answered or bool(text)
        self._last_chunk = text if text.strip() else self._last_chunk
        self._words += text
        lines, newline, self._unshown = (self._unshown + text).rpartition("\n")
        if newline:
            self.console.show(lines)

    def _flush(self) -> None:
        if self._unshown:
            self.console.show(self._unshown)
        self._session.said(self._words)
        self._words = self._unshown = self._last_chunk = ""

    def _tool(self, call: ToolCall) -> None:
        key = call.tool_call_id
        if key not in self._calls:
            if call.title is None and call.status in ("completed", "failed"):  # the late end of an earlier turn's call
                return
            self._session.answered()  # text alone proves nothing, as some agents report their own errors that way
            self._flush()
            self._calls[key] = call.title or "tool"
            self._unfinished.add(key)
            self.console.show(f"⚒ {self._calls[key]}", DIM)
            self._session.tool_started(*self._host.named(call), key)
        if call.kind in _WRITES and call.locations and call.status not in ("completed", "failed"):
            self._sidecar.nursery.start(self._claim([location.path for location in call.locations]))
        if call.status in ("completed", "failed"):
            result = "\n".join(detail.content.text for detail in call.content or ())
            if "cotal" in self._calls[key]:
                self._session.result_shown(result)
            self._session.tool_ended(key, result, failed=call.status == "failed")
            if call.status == "failed":
                self.console.show(f"✗ {result or self._calls[key]}", DIM)
            self._unfinished.discard(key)
            if not self._unfinished:
                self._session.step_ended(self._cancel)

    async def _claim(self, paths: list[str]) -> None:
        """Tells the person of a claimed file, since the protocol has no way to stop a write with a reason."""
        if warning := await self._session.before_write(paths, self._sidecar.spec.cwd, stops=False):
            self.console.show(warning, BOLD)

    async def _permission(self, request: Permission) -> object:
        self._tool(request.tool_call)
        once = next((option.option_id for option in request.options if option.kind == "allow_once"), None)
        if once and self._host.owns(request.tool_call):
            chosen: str | None = once
        else:
            chosen = await self._approvals.ask(self._host.named(request.tool_call)[0], request)
        return {"outcome": {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}}
