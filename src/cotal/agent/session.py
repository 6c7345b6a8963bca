"""All that a host adapter sees of Cotal: it reports the host's events here, and says how to reach the host.

Presence, receipts, wakes and the clearing of mail all follow from these events, in `inbox/state.py`.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, Self

from cotal.agent.asking import ShellCommands
from cotal.agent.card import CardWriter
from cotal.agent.identity import Identity
from cotal.agent.peer import Peer
from cotal.agent.transcript import ToolLines, TranscriptWriter, describe_call
from cotal.features.approvals.client import OpenApprovals
from cotal.features.claims.client import WriteGuard
from cotal.features.usage.client import UsageMeter
from cotal.inbox.failures import FailureKind
from cotal.inbox.mail_state import ReaderKind
from cotal.inbox.paging import Page
from cotal.inbox.presence import Activity
from cotal.inbox.state import Wake
from cotal.mesh.nursery import Nursery, log
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line
from cotal.workspace.pinning import pin_code

PAUSED = "The operator has paused this agent, so end the turn now. It is woken when they run `cotal unpause`."
_NOT_READY = "the host is not ready"
# All that a connector may import once it runs.
_OWN_PACKAGES = ("agent", "features", "feedback", "inbox", "manual", "mesh", "tools", "wire", "workspace")


class Session:
    """One agent's connector. It is on the mesh for the length of its `async with` block."""

    def __init__(self, identity: Identity, reader: ReaderKind, *, mirrors: bool = False) -> None:
        """Makes a session. Mail wakes nobody until `ready`, and `wake_with` or `send_with`, have been called."""
        self.peer = Peer(identity, reader)
        self._state = self.peer.state
        self.approvals = OpenApprovals(self.peer, self._state)
        self.card = CardWriter(self.peer)
        self.usage = UsageMeter(self.peer, self._state)
        self.peer.commands |= ShellCommands(self.peer).handlers | self.approvals.handlers | self.usage.handlers
        self.nursery = Nursery()
        self._transcript = TranscriptWriter(self.peer) if mirrors else None
        self._tool_lines = ToolLines(payloads=identity.persona.event_payloads)
        self._writes = WriteGuard(self.peer)
        self._step_had_tools = False
        self._exit = contextlib.AsyncExitStack()
        self.not_ready()

    async def __aenter__(self) -> Self:
        pin_code(*_OWN_PACKAGES)
        await self._exit.enter_async_context(self.peer)
        self._exit.push_async_callback(self.usage.flush)
        await self._exit.enter_async_context(self.nursery)
        self.nursery.start(self.usage.run())
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await self._exit.__aexit__(*exception)

    # Reaching the host. An OSError or CotalError from either callback only loses that attempt.

    def wake_with(self, wake: Callable[[Wake], Awaitable[object]]) -> None:
        """Has `wake` called whenever mail should start a turn. The adapter then takes the mail with `offer`."""

        async def keep_waking() -> None:
            while True:
                if (due := self._state.next_wake()) is None:
                    await self.peer.next_change(self._state.wake_timeout())
                    continue
                try:
                    await wake(due)
                except (OSError, CotalError) as error:
                    log.info("A wake was lost, and is tried again: %s", error)

        self.nursery.start(keep_waking())

    def send_with(self, send: Callable[[str, str], Awaitable[object]]) -> None:
        """Has `send(key, text)` called with each page of mail. It must start a turn, or join the running one."""

        async def keep_sending() -> None:
            while True:
                if (due := self._state.next_page(self.peer.backlog)) is None:
                    await self.peer.next_change(self._state.wake_timeout())
                    continue
                key, page = due
                try:
                    await send(key, page.text)
                except (OSError, CotalError) as error:
                    log.info("The host did not take a page of mail: %s", error)
                    self._state.advance_pages("refused", [key])

        self.nursery.start(keep_sending())

    def ready(self) -> None:
        self.lift(_NOT_READY)

    def not_ready(self) -> None:
        self.hold(_NOT_READY)

    def hold(self, reason: str) -> None:
        """Keeps wakes and role requests from the host until each reason has been lifted."""
        self._state.hold(reason)

    def lift(self, reason: str) -> None:
        self._state.lift(reason)

    # Conversations and turns

    def describe(self, *, host: str = "", model: str | None = None, conversation: str = "", pid: int = 0) -> None:
        """Reports facts about the host for its presence. What is left out stays as it is."""
        self.usage.uses_model(model)
        self._state.describe_host(host, model, conversation, pid)

    def started(self, *, model: str | None = None, conversation: str = "") -> None:
        """Reports that a conversation began, or was cleared."""
        self.describe(model=model, conversation=conversation)
        self.approvals.clear()
        self.usage.context(None)
        self.card.conversation_started()
        self._state.conversation_started()

    def turn_started(self) -> None:
        if not self.in_turn:
            self.usage.turn_started()
        self._state.turn_started()

    def said(self, text: str) -> None:
        """Reports the model's words. The last of a turn go to whoever it leaves unanswered."""
        self._state.turn.said(text)
        self.mirror(text)

    def turn_ended(self, closing_words: str | None = None) -> None:
        """Reports a turn's normal end. Give `closing_words` if they were not reported with `said`."""
        self.approvals.clear()
        self._state.turn_ended(closing_words)

    def turn_failed(self, reason: str, kind: FailureKind | None = None, resets_at: int | None = None) -> None:
        """Reports a turn that died. Leave out `kind` only if the host gives nothing but words.

        A limit or an outage is retried for as long as it lasts, and not before `resets_at`, in epoch milliseconds.
        """
        self.approvals.clear()
        self._state.turn_failed(reason, kind, resets_at)

    def misread(self, what: str) -> None:
        """Reports that the host sent or did something that the adapter cannot follow. The roster shows it."""
        log.warning("The host was not understood: %s", what)
        self._state.misread(what)

    def interrupted(self) -> None:
        """Reports that the person stopped the turn, or that the adapter did for a pause."""
        self.approvals.clear()
        self._state.interrupted()

    # Tools and dialogs

    def tool_started(self, tool: str, arguments: object = None, key: str = "") -> None:
        """Reports a tool call. With a `key`, which `tool_ended` repeats, it also goes into the transcript."""
        self._step_had_tools = True
        self._state.tool_started(_activity(tool, describe_call(tool, arguments)))
        if key:
            self.mirror(self._tool_lines.call(key, tool, arguments))

    def tool_ended(self, key: str, output: str, *, failed: bool = False) -> None:
        self.mirror(self._tool_lines.result(key, output, failed=failed))

    def progressed(self) -> None:
        """Reports any sign that the turn is going on. It closes a dialog."""
        self._state.advance("progress")

    def blocked(self, what: str = "", details: str = "") -> None:
        """Reports that the host waits for a person: about `what`, or else about the tool that started last.

        Every peer can read `what`. So arguments, and all else that the host or its model wrote, go in `details`.
        A permission prompt, or a question with choices, goes to `approvals` instead.
        """
        self._state.blocked(_activity(what, details) if what else None)

    def unblocked(self) -> None:
        """Reports that the dialog has closed. It may have been up with no turn going on."""
        self.approvals.clear()
        self._state.advance("progress" if self.in_turn else "end")

    async def before_write(self, paths: Iterable[str], cwd: str | None = None, *, stops: bool = True) -> str | None:
        """Checks file claims before a tool writes. Returns the text to stop the write with, or None. It never raises.

        A host that cannot hold the write back passes `stops=False`, and gets a warning for its model.
        """
        return await self._writes.check(paths, cwd, stops=stops)

    def mirror(self, entry: str) -> None:
        """Adds to the agent's transcript, if it has one. Leave out mail and what the cotal tools carry."""
        if self._transcript and entry.strip():
            self._transcript.add(entry)

    # A pause. At each tool boundary an adapter calls whichever of these three its host allows.

    def halts(self) -> bool:
        """Returns whether to end the turn here. If so, the model is told to carry on once the pause is over."""
        return self._state.halts()

    async def wait_out_pause(self) -> None:
        """Waits for a pause to end, where the host waits for our answer. The model never learns of the pause."""
        if self._state.paused:
            self._state.advance("pause")
            while self._state.paused:
                await self.peer.next_change()
            self._state.advance("resume")

    def step_ended(self, interrupt: Callable[[], Awaitable[None]]) -> None:
        """Interrupts a paused agent's turn once the tools of one model response have finished."""

        async def halt() -> None:
            while self._state.turn.busy and self._state.paused:  # a host may miss one that falls between two steps
                await interrupt()
                await asyncio.sleep(1)

        goes_on, self._step_had_tools = self._step_had_tools, False
        if goes_on and self.halts():
            self.nursery.start(halt())

    # Proof that the model has its mail. `inbox/pages.py` has the stages, and a turn's end gives up what is unproved.

    def offer(self, size: int, *, mid_turn: bool = False) -> Page | None:
        """Leases a page of at most `size` bytes. Pass it to `returned`, or else `confirm` or `release` it."""
        return self._state.offer(size, mid_turn=mid_turn, backlog=self.peer.backlog)

    def returned(self, page: Page, key: Hashable = None) -> None:
        """Reports that the result of a tool or a hook carries this page."""
        self._state.returned(page, page if key is None else key)

    def entered(self, key: Hashable) -> None:
        """Reports that the page with this key is in the conversation, so the next request holds it."""
        self._state.advance_pages("entered", [key])

    def results_entered(self) -> None:
        """Reports that the tools of one model response have all finished, so the next request holds their results."""
        self._state.advance_pages("results_entered")

    def answered(self) -> None:
        """Reports that the model has begun to answer the latest request. This clears the mail that had entered."""
        self._state.advance_pages("answered")

    def kept(self, *, for_sure: bool = True) -> None:
        """Reports, just before a turn's end, that the pages which entered stay in the conversation unanswered.

        The next page then points to their mail and does not repeat it, unless `lost()` or `started()` comes first.
        If that is not known `for_sure`, retries carry no mail, and it is shown again once the model has answered one.
        """
        self._state.kept(for_sure=for_sure)

    def lost(self, key: Hashable = None) -> None:
        """Reports that the host has dropped the page with this key, or all of them. Their mail is offered again."""
        self._state.conversation_lost() if key is None else self._state.advance_pages("lost", [key])

    def summarised(self) -> None:
        """Reports a compaction. Mail that earlier turns left unanswered may be gone, and is shown again in full."""
        self.card.conversation_summarised()
        self._state.conversation_summarised()

    def result_shown(self, text: str) -> None:
        """Reports a cotal tool's result as the model gets it. If the host cut a page in it, that mail stays unread."""
        self._state.result_shown(text)

    def cut(self, key: Hashable) -> None:
        """Reports that the host shortened a returned page. Its mail stays unread, and `result_bytes` is lowered."""
        self._state.cut(key)

    def confirm(self, page: Page) -> None:
        """Clears a page at once, where the host will give no better proof."""
        self._state.confirm(page)

    def release(self, page: Page) -> None:
        """Gives back a page that the host was never given."""
        self._state.release(page)

    # Questions

    @property
    def in_turn(self) -> bool:
        return self._state.turn.running

    @property
    def in_dialog(self) -> bool:
        return self._state.turn.phase in ("blocked", "dialog")

    @property
    def paused(self) -> bool:
        return self._state.paused

    @property
    def result_bytes(self) -> int:
        """The size of the largest page to put in a tool's result."""
        return self._state.result_bytes

    @property
    def conversation(self) -> str | None:
        return self._state.facts.conversation

    def has_mail(self, *, mid_turn: bool = False) -> bool:
        """Returns whether unread mail would wake the model."""
        return bool(self._state.inbox.waking(busy=mid_turn))


def _activity(what: str, details: str) -> Activity:
    return Activity(one_line(what, limits.ACTIVITY_CHARS), one_line(details or what, limits.ACTIVITY_CHARS))
