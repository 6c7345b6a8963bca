"""Tells a workflow's run how a turn that it gave this agent has ended, and what the agent answers it."""

import asyncio
from collections.abc import Awaitable, Callable

from cotal.inbox.state import PeerState
from cotal.mesh.client import Client
from cotal.mesh.nursery import Nursery, log
from cotal.wire import runs
from cotal.wire.durations import now_ms, time_since
from cotal.wire.errors import CotalError
from cotal.wire.names import quote

_LONGEST_PAUSE_SECONDS = 2


class WorkflowTurns:
    """Reports to runs. A turn stays on the broker until its run has heard, so a new connector shows it again."""

    def __init__(self, state: PeerState, client: Callable[[], Awaitable[Client]], nursery: Nursery) -> None:
        self._state = state
        self._client = client
        self._nursery = nursery

    async def give(self, turn: str | None, status: runs.TurnStatus, to: str | None, note: str | None) -> bool:
        """Yields that turn, or the oldest. Returns False if the manager is away, and is told on its return."""
        shown = self._state.workflow_turns
        if turn not in shown and (turn or not shown):
            which = f"no workflow turn {quote(turn)}" if turn else "no workflow turn"
            raise CotalError(f"You hold {which}, so there is nothing to yield.", "failed-precondition")
        if (status == "handoff") != bool(to):
            raise CotalError("A handoff needs `to`, the agent that should take over, and no other status takes it.")
        turn = turn or next(iter(shown))
        deadline = shown[turn].expires_at
        run, words = shown[turn].sender.name, self._state.turn.closing_words[-runs.CLOSING_CHARS :]
        outcome = runs.Yield(run_id=run, turn=turn, status=status, to=to, note=note, closing_words=words)
        try:
            told = await self._report(outcome)
        except CotalError as error:
            if error.code != "bad-request":
                self._state.workflow_turns.pop(turn, None)
            if error.code == "failed-precondition" and deadline and deadline <= now_ms():  # and so ended its run
                late = f"its deadline passed {time_since(deadline)} ago"
                raise CotalError(f"The turn {turn} is closed: {late}. {error}", "expired") from None
            raise
        self._state.workflow_turns.pop(turn, None)
        if not told:
            self._nursery.start(self.report_until_heard(outcome))
        return told

    async def answer(self, answer: runs.OwnAnswer) -> bool:
        """Answers a run's question. Returns False if the manager is away, and is told on its return."""
        if not (told := await self._report(answer)):
            self._nursery.start(self.report_until_heard(answer))
        return told

    async def _report(self, outcome: runs.Yield | runs.OwnAnswer) -> bool:
        try:
            call = (await self._client()).call
            await (call(runs.YIELD, outcome) if isinstance(outcome, runs.Yield) else call(runs.REPLY, outcome))
        except CotalError as error:
            if error.retryable:
                return False
            if error.code in ("not-found", "expired", "conflict", "failed-precondition"):
                self._settled(outcome)
            raise
        self._settled(outcome)
        return True

    def _settled(self, outcome: runs.Yield | runs.OwnAnswer) -> None:
        if isinstance(outcome, runs.Yield):
            self._state.workflow_turn_settled(outcome.turn)

    async def report_until_heard(self, outcome: runs.Yield | runs.OwnAnswer) -> None:
        """Tries until a manager has heard the outcome, since the work is done whether or not one is there."""
        pause = 0.1
        try:
            while not await self._report(outcome):
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
        except CotalError as error:
            log.info("%s", error)
