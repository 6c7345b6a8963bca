"""Follows the session that the person is in, and reports what happens there."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

import msgspec

from cotal.features.approvals.client import AnswerHost
from cotal.features.approvals.contract import Approval, Decision
from cotal.features.usage.contract import Spend
from cotal.hosts.opencode.http import Http
from cotal.hosts.opencode.protocol import SessionInfo
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.run import Sidecar
from cotal.inbox.failures import FailureKind
from cotal.mesh.nursery import log, wait_for
from cotal.wire.errors import CotalError

_EVENT_LAG_SECONDS = 2


class OpenCodeConversation(ABC):
    """A subclass for each of OpenCode's APIs translates its events. A subagent's questions and tokens count as ours."""

    events: str  # the path of the event stream

    def __init__(self, sidecar: Sidecar, http: Http) -> None:
        self.id = ""
        self.calls: dict[str, str] = {}  # the tools that are running, by call
        self.arguments: dict[str, dict[str, object]] = {}  # of those calls
        self.http = http
        self.session = sidecar.session
        self.terminal: Rpc | None = None  # our plugin in the terminal UI, where the version has one
        self._sidecar = sidecar
        self._call_reported = asyncio.Event()
        self._queued: str | None = None
        self._windows: dict[str, int] | None = None
        self._answering_model = ""
        self.session.send_with(self._send)
        self.session.usage.compact_with(self.compact)

    @abstractmethod
    async def open(self) -> None:
        """Creates, reopens or forks the session, and enters it once its model would be offered our tools."""

    @abstractmethod
    async def look_up(self, session: str) -> SessionInfo: ...

    @abstractmethod
    async def post(self, text: str, key: str | None = None) -> None:
        """Starts a turn, or joins the running one at its next step. `entered` gets the `key`."""

    @abstractmethod
    async def withdraw(self, session: str, key: str) -> None:
        """Takes back a post that has not entered a request, so that it does not come twice."""

    @abstractmethod
    async def interrupt(self) -> None: ...

    @abstractmethod
    async def compact(self) -> None:
        """Has the session compacted, and returns once that is done."""

    @abstractmethod
    async def context_windows(self) -> dict[str, int]:
        """Returns each model's window, or 0 where OpenCode does not know it."""

    @abstractmethod
    async def report(self, event: bytes) -> None: ...

    @abstractmethod
    def attach(self) -> tuple[str, ...]:
        """Returns the arguments that open the terminal UI on this server."""

    async def follow_terminal(self) -> None:  # noqa: B027
        """Enters the session that the terminal shows, where the version can say which that is."""

    def enter(self, info: SessionInfo) -> None:
        self.id = info.id
        self.session.started(model=str(info.model) if info.model else None, conversation=info.id)

    async def read(self, events: AsyncIterator[bytes]) -> None:
        async for event in events:
            try:
                await self.report(event)
            except msgspec.DecodeError as error:  # it must not end the person's session
                self.session.misread(f"an event: {error}")
            except CotalError as error:
                log.warning("Skipped an event from OpenCode: %s", error)

    async def _send(self, key: str, text: str) -> None:
        before = self.id
        if not self.session.in_turn:
            await self.follow_terminal()
        if self.id != before:  # the move gave the page back, and it is sent again
            return
        self._queued = key
        # The card goes with mail, since a prompt of its own would cost a turn.
        card = f"{await self.session.card.write()}\n\n" if self.session.card.due else ""
        await self.post(card + text, key)

    # What the API reports

    async def follows(self, session: str, *, starting: bool = False) -> bool:
        """Returns whether this is our session. No event says which the terminal shows, so a prompt moves us."""
        if starting and session != self.id and (info := await self.look_up(session)).parent_id is None:
            self._withdraw_queued()
            self.enter(info)
        return session == self.id

    def busy(self) -> None:
        if not self.session.in_turn:
            self.session.turn_started()

    def entered(self, key: str) -> None:
        if key == self._queued:
            self._queued = None
        self.session.entered(key)

    def answering(self, model: str) -> None:
        self._answering_model = model
        self.session.describe(model=model)
        self.session.answered()

    def tool_started(self, call: str, name: str, arguments: dict[str, object], *, own: bool) -> None:
        if call in self.calls:  # OpenCode 1 repeats it with each piece of output
            return
        self.calls[call], self.arguments[call] = name, arguments
        self._call_reported.set()
        if own:
            self.session.tool_started(name, arguments, call)

    async def catch_up_with_call(self) -> None:
        """Waits until the events have told of a tool call, and so of the mail that the model read before making it.

        The call itself comes by another connection, and can overtake them.
        """
        if not self.calls:
            self._call_reported.clear()
            await wait_for(self._call_reported, _EVENT_LAG_SECONDS)

    def tool_finished(self, call: str, result: str, *, failed: bool) -> None:
        if self.calls.pop(call, "").startswith("cotal_"):
            self.session.result_shown(result)
        self.arguments.pop(call, None)
        self.session.tool_ended(call, result, failed=failed)

    async def step_ended(self, spend: Spend, *, own: bool) -> None:
        self.session.usage.spent(spend)
        if own:
            self.session.results_entered()
            self.session.step_ended(self._try_interrupt)
            if self._windows is None:
                self._windows = {}  # if the look-up fails, it is not tried again
                self._windows = await self.context_windows()
            self.session.usage.context(spend.tokens + spend.cache_read, self._windows.get(self._answering_model))

    async def _try_interrupt(self) -> None:
        try:
            await self.interrupt()
        except CotalError as error:
            log.warning("The turn was not stopped: %s", error)

    def asked(self, request: str, approval: Approval, reply: AnswerHost | None) -> None:
        async def answer(decision: Decision) -> None:
            assert reply
            try:
                await reply(decision)
            except CotalError as error:
                if error.code == "not-found":
                    raise CotalError("That was answered in OpenCode's terminal first.", error.code) from None
                raise

        self.session.approvals.opened(request, approval, answer if reply else None)

    def compacted(self) -> None:
        self.session.usage.context(None)
        self.session.summarised()

    def ended(
        self,
        *,
        error: str | None = None,
        kind: FailureKind | None = None,
        resets_at: int | None = None,
        interrupted: bool = False,
    ) -> None:
        if not self.session.in_turn and error is None:
            return None
        self.arguments.clear()
        self.calls.clear()
        self.session.kept()
        if error is None and not interrupted:
            return self.session.turn_ended()
        self._withdraw_queued()
        return self.session.interrupted() if error is None else self.session.turn_failed(error, kind, resets_at)

    def _withdraw_queued(self) -> None:
        async def withdraw(session: str, key: str) -> None:
            try:
                await self.withdraw(session, key)
            except CotalError as error:
                log.info("A page of mail may be shown twice: %s", error)

        key, self._queued = self._queued, None
        if key:
            self._sidecar.nursery.start(withdraw(self.id, key))
