"""An agent's side of usage: it passes on what the host reports, and has the host compact."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from cotal.agent.peer import Peer
from cotal.features.usage.contract import COMPACT, REPORT_USAGE, ContextSize, Spend, UsageReport
from cotal.inbox.state import PeerState
from cotal.mesh.endpoints import Handlers
from cotal.mesh.nursery import log
from cotal.wire.authority import may_steer
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id

_RETRY_SECONDS = 2
_SPENDS_PER_REPORT = 1_000
_COMPACTING = "the host is compacting"


class UsageMeter:
    """Reports one host's usage to the registry. What the daemon is not there to take is kept until it is back."""

    def __init__(self, peer: Peer, state: PeerState) -> None:
        self.handlers: Handlers = {COMPACT: self._on_compact}
        self._peer = peer
        self._state = state
        self._model: str | None = None
        self._context = ContextSize()
        self._spends: list[Spend] = []
        self._turn_began = 0
        self._unconfirmed: UsageReport | None = None
        self._changed = asyncio.Event()
        self._compact: Callable[[], Awaitable[object]] | None = None
        self._compacting = False

    def spent(self, spend: Spend) -> None:
        """Reports what a model request used. Report each once, and a subagent's too."""
        if spend.tokens or spend.cache_read or spend.cost_usd:
            self._spends.append(replace(spend, model=spend.model or self._model))
            self._state.used(spend.tokens)
            self._changed.set()

    def context(self, tokens: int | None, window: int | None = None) -> None:
        """Reports the size of the conversation, or None once that is unknown. The last `window` given stands."""
        context = ContextSize(tokens=tokens, window=window or self._context.window)
        if context != self._context:
            self._context = context
            self._changed.set()

    def turn_started(self) -> None:
        self._turn_began = now_ms()

    def uses_model(self, model: str | None) -> None:
        self._model = model or self._model

    def compact_with(self, compact: Callable[[], Awaitable[object]]) -> None:
        """Has `compact` called for `cotal compact`, between turns. It returns once the host is done, or raises."""
        self._compact = compact

    async def run(self) -> None:
        while await self._changed.wait():
            try:
                await self._report()
            except CotalError as error:
                log.info("Usage is not reported yet: %s", error)
                self._changed.set()
                await asyncio.sleep(_RETRY_SECONDS)

    async def flush(self) -> None:
        """Reports what is left, as the agent stops."""
        with contextlib.suppress(CotalError, TimeoutError):
            async with asyncio.timeout(1):
                while self._peer.joined and (self._unconfirmed or self._spends):
                    await self._report()

    async def _report(self) -> None:
        if self._unconfirmed is None:
            spends, self._spends = tuple(self._spends[:_SPENDS_PER_REPORT]), self._spends[_SPENDS_PER_REPORT:]
            self._unconfirmed = UsageReport(
                id=new_id(), spends=spends, turn_began=self._turn_began, context=self._context, model=self._model
            )
            if not self._spends:
                self._changed.clear()
        await self._peer.call(REPORT_USAGE, self._unconfirmed)
        self._unconfirmed = None

    async def _on_compact(self, caller: str, _: Nothing) -> None:
        asker, me = await (await self._peer.client()).directory.by_id(caller), await self._peer.me()
        if not (asker and may_steer(asker, me)):
            raise CotalError(f"Only {me.name}'s own operator can have it compact.", "permission-denied")
        if self._compact is None:
            raise CotalError(f"{me.name}'s host cannot be told to compact.", "unimplemented")
        if self._compacting:
            raise CotalError(f"{me.name} is compacting already.", "conflict")
        if self._state.turn.busy:
            fix = f"wait until it is idle, or run `cotal pause {me.name}` first"
            raise CotalError(f"{me.name} is in the middle of a turn: {fix}.", "failed-precondition")
        self._compacting = True
        self._state.hold(_COMPACTING)
        try:
            async with asyncio.timeout(COMPACT.timeout):  # a host that hangs must not hold back its mail for good
                await self._compact()
        except TimeoutError:
            stuck = f"{me.name} has not finished compacting: see `cotal attach {me.name}`."
            raise CotalError(stuck, "deadline-exceeded", "unknown") from None
        finally:
            self._compacting = False
            self._state.lift(_COMPACTING)
