"""Follows the thread that the person has open in Codex, and hands it mail."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypeVar

from cotal import __version__
from cotal.hosts.codex import protocol
from cotal.hosts.codex.approvals import CodexApprovals
from cotal.hosts.codex.protocol import (
    CodexRecord,
    ItemEvent,
    StatusChanged,
    Thread,
    ThreadEvent,
    ThreadReply,
    TurnEvent,
    UsageEvent,
)
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.run import Sidecar
from cotal.mesh.nursery import log
from cotal.wire.errors import CotalError

E = TypeVar("E", bound=ThreadEvent)

_NOT_LISTENED_TO = (
    *("item/agentMessage/delta", "item/plan/delta", "item/reasoning/textDelta", "item/reasoning/summaryTextDelta"),
    *("item/commandExecution/outputDelta", "item/fileChange/patchUpdated", "turn/diff/updated"),
)


class CodexConversation:
    def __init__(self, sidecar: Sidecar, rpc: Rpc) -> None:
        self.thread = ""
        self._sidecar = sidecar
        self._rpc = rpc
        self._session = sidecar.session
        self._first = ""  # the thread that we opened, which keeps the persona through a compaction
        self._instructed: set[str] = set()
        self._helpers: set[str] = set()  # subagents, and threads that write titles and the like
        self._switching = asyncio.Lock()
        self._turn: str | None = None  # "" for one that began before we followed its thread
        self._tokens: dict[str, int] = {}  # each thread's total so far
        self._approvals = CodexApprovals(self._session, rpc)
        self._compaction: asyncio.Future[str | None] | None = None  # it gets the error, if there is one
        self._session.usage.compact_with(self._compact)
        self._limits = protocol.RateLimits()
        self._session.send_with(self._show)
        rpc.on_misread(self._session.misread)
        rpc.on("account/rateLimits/updated", protocol.RateLimitsEvent, self._limits_changed)
        self._on("thread/reverted", ThreadEvent, lambda _: self._session.lost())
        rpc.on("thread/started", ThreadReply, lambda opened: self._noticed(opened.thread.id))
        rpc.on("thread/status/changed", StatusChanged, self._status_changed)
        self._on("turn/started", TurnEvent, self._turn_started)
        self._on("turn/completed", TurnEvent, self._turn_ended)
        rpc.on("item/started", ItemEvent, self._item_started)
        rpc.on("item/completed", ItemEvent, self._item_completed)
        rpc.on("thread/tokenUsage/updated", UsageEvent, self._response_ended)

    def _on(self, method: str, shape: type[E], handler: Callable[[E], None]) -> None:
        self._rpc.on(method, shape, lambda event: handler(event) if event.thread_id == self.thread else None)

    # Choosing the thread

    async def open(self) -> None:
        rpc, spec = self._rpc, self._sidecar.spec
        client = {"name": "cotal", "version": __version__}
        greeting = {"clientInfo": client, "capabilities": {"optOutNotificationMethods": _NOT_LISTENED_TO}}
        await rpc.call("initialize", greeting, CodexRecord)
        await rpc.notify("initialized", {})
        theirs = (await rpc.call("config/read", {"cwd": spec.cwd}, protocol.ConfigReply)).config.developer_instructions
        params: dict[str, object] = {"developerInstructions": "\n\n".join(filter(None, (theirs, spec.persona))) or None}
        method = "thread/start"
        if spec.resume:
            method = "thread/fork" if spec.resume.fork else "thread/resume"
            config = {"model_reasoning_effort": spec.variant} if spec.variant else None
            params |= {"threadId": spec.resume.session, "excludeTurns": True, "model": spec.model, "config": config}
            params["cwd"] = spec.cwd  # or it would go on in the folder that it had, which may have moved
        async with self._switching:
            thread = (await rpc.call(method, params, ThreadReply)).thread
            self._first = thread.id
            # A thread with history goes on under its old instructions. One without any cannot be attached to.
            await self._instruct(thread.id, spec.persona if spec.resume else "")
            self._follow(thread)
        if not (spec.resume or spec.prompt):  # or it would be named after the heading of its first mail
            name = f"{self._session.peer.identity.persona.name} (Cotal)"
            await rpc.call("thread/name/set", {"threadId": thread.id, "name": name}, CodexRecord)

    def _noticed(self, thread: str) -> None:
        """Follows the last thread that was opened or used, since Codex does not say which its terminal shows."""
        if thread != self.thread and thread not in self._helpers:
            self._sidecar.nursery.start(self._switch(thread))

    async def _switch(self, key: str) -> None:
        async with self._switching:
            if key == self.thread or key in self._helpers:
                return
            try:
                thread = (await self._rpc.call("thread/read", {"threadId": key}, ThreadReply)).thread
                if thread.ephemeral or thread.parent_thread_id:
                    self._helpers.add(key)
                    return
                if key not in self._instructed:
                    await self._instruct(key, self._sidecar.spec.persona)
                # Only this subscribes us to its turns.
                resumed = await self._rpc.call("thread/resume", {"threadId": key, "excludeTurns": True}, ThreadReply)
            except CotalError as error:
                log.warning("Could not follow a thread: %s", error)
                return
            left = self.thread
            self._follow(resumed.thread)
            with contextlib.suppress(CotalError):  # it may be closed already
                await self._rpc.call("thread/unsubscribe", {"threadId": left}, CodexRecord)

    def _follow(self, thread: Thread) -> None:
        self._end_compaction("another conversation was opened before it finished")
        self.thread, self._turn = thread.id, None
        self._session.started(model=thread.model, conversation=thread.id)
        if thread.status.type == "active":
            self._turn = ""  # with an empty id, Codex interrupts whichever turn is running
            self._session.turn_started()

    async def _instruct(self, thread: str, persona: str) -> None:
        """Gives a thread the card, and the persona if it lacks that."""
        self._instructed.add(thread)
        content = [{"type": "input_text", "text": f"{persona}\n\n{await self._session.card.write()}".strip()}]
        items = [{"type": "message", "role": "developer", "content": content}]
        await self._rpc.call("thread/inject_items", {"threadId": thread, "items": items}, CodexRecord)

    # Input

    async def prompt(self, text: str) -> None:
        await self._rpc.call(
            "turn/start", {"threadId": self.thread, "input": [{"type": "text", "text": text}]}, CodexRecord
        )

    async def _show(self, key: str, text: str) -> None:
        """Starts a turn with this text, or joins the running one."""
        params = {"threadId": self.thread, "input": protocol.literal(text), "clientUserMessageId": key}
        await self._rpc.call("turn/start", params, CodexRecord)

    async def interrupt(self) -> None:
        """Stops the turn, if there is one. A busy server puts off its exit until then."""
        if self._turn is not None:
            with contextlib.suppress(CotalError, TimeoutError):
                async with asyncio.timeout(1):
                    await self._rpc.call("turn/interrupt", {"threadId": self.thread, "turnId": self._turn}, CodexRecord)

    async def _compact(self) -> None:
        """Has Codex compact the thread, which it does in a turn of its own."""
        self._compaction = compaction = asyncio.get_running_loop().create_future()
        await self._rpc.call("thread/compact/start", {"threadId": self.thread}, CodexRecord)
        if (error := await compaction) is not None:
            raise CotalError(f"Codex did not compact: {error}", "failed-precondition")

    def _end_compaction(self, error: str | None) -> None:
        if self._compaction and not self._compaction.done():
            self._compaction.set_result(error)

    # Events

    def _status_changed(self, event: StatusChanged) -> None:
        status = event.status
        if event.thread_id != self.thread:
            if status.type == "active" or (status.type == "idle" and event.thread_id not in self._instructed):
                self._noticed(event.thread_id)
        elif status.active_flags:
            self._session.blocked("a question for its user" if "waitingOnUserInput" in status.active_flags else "")
        elif status.type == "active" and self._session.in_turn:
            self._session.progressed()

    def _turn_started(self, event: TurnEvent) -> None:
        self._turn = event.turn.id
        self._session.turn_started()

    def _turn_ended(self, event: TurnEvent) -> None:
        self._turn = None
        error = event.turn.error or protocol.TurnError(event.turn.status)
        self._end_compaction(None if event.turn.status == "completed" else error.message)
        self._session.kept()  # also when it completes: a person's `!command` takes in mail, and asks no model
        if event.turn.status == "completed":
            self._session.turn_ended()
        elif event.turn.status == "interrupted":
            self._session.interrupted()
        else:
            resets_at = self._limits.resets_at if error.kind == "limit" else None
            self._session.turn_failed(error.message, error.kind, resets_at)

    def _limits_changed(self, event: protocol.RateLimitsEvent) -> None:
        self._limits = event.rate_limits

    def _item_started(self, event: ItemEvent) -> None:
        item = event.item
        if item.changes:
            self._approvals.changes[item.id] = item.changes
        if event.thread_id != self.thread:
            return
        if item.call or item.type in ("agentMessage", "reasoning"):
            self._session.answered()
        if item.call:
            self._session.tool_started(*item.call, item.id)

    def _item_completed(self, event: ItemEvent) -> None:
        item = event.item
        self._approvals.changes.pop(item.id, None)
        if event.thread_id != self.thread:
            return
        if item.type == "userMessage":
            self._session.entered(item.client_id)
        elif item.type == "agentMessage":
            self._session.said(item.text)
        elif item.type == "contextCompaction":
            self._session.summarised()
            self._sidecar.nursery.start(self._compacted())
        elif item.call:
            failed = item.status in ("failed", "declined")
            self._session.tool_ended(item.id, item.aggregated_output or item.status, failed=failed)

    def _response_ended(self, event: UsageEvent) -> None:
        """Reads the usage, which comes after a response's tools and again, unchanged, after a failed request."""
        usage, own = event.token_usage, event.thread_id == self.thread
        is_new = usage.total.total_tokens != self._tokens.get(event.thread_id, 0)
        self._tokens[event.thread_id] = usage.total.total_tokens
        if own:
            self._session.usage.context(usage.last.total_tokens, usage.model_context_window)
        if is_new and (self._session.in_turn if own else event.thread_id in self._helpers):
            self._session.usage.spent(usage.last.spend)
            if own:
                self._session.results_entered()
                self._session.step_ended(self.interrupt)

    async def _compacted(self) -> None:
        try:
            await self._instruct(self.thread, "" if self.thread == self._first else self._sidecar.spec.persona)
        except CotalError as error:
            log.warning("The model was not given a note: %s", error)
