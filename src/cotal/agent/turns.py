"""The workflow turns that an agent's model has been shown and has not yet yielded."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from cotal.inbox.mail import Mail
from cotal.mesh.tasks import log
from cotal.wire import runs
from cotal.wire.durations import now_ms, time_since
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message
from cotal.wire.names import quote

if TYPE_CHECKING:
    from cotal.agent.peer import Peer

_LONGEST_PAUSE_SECONDS = 2


class Turns:
    """A turn stays on the broker until its run has heard how it ended, so a connector that restarts shows it again."""

    def __init__(self, peer: "Peer", acknowledge: Callable[[list[Mail]], None]) -> None:
        self._peer = peer
        self._acknowledge = acknowledge
        self._unacknowledged: dict[str, Mail] = {}
        self._held: dict[str, Message] = {}  # oldest first

    def shown(self, mail: Mail) -> None:
        self._held[mail.message.id] = mail.message
        self._unacknowledged[mail.message.id] = mail

    def closed(self, turn: str) -> None:
        """The run wants no more word on it."""
        if mail := self._unacknowledged.pop(turn, None):
            self._acknowledge([mail])

    def end(self, status: runs.TurnStatus, note: str | None = None) -> None:
        """The model's turn is over, and with it each turn that it was shown."""
        held, self._held = self._held, {}
        for turn, message in held.items():
            word = runs.Yield(run_id=message.sender.name, turn=turn, status=status, note=note)
            self._peer.tasks.start(self._insist(word))

    async def give(self, turn: str | None, status: runs.TurnStatus, to: str | None, note: str | None) -> bool:
        """Yields that turn, or the oldest. False says that the manager is away, and is told on its return."""
        if turn not in self._held and (turn or not self._held):
            which = f"no workflow turn {quote(turn)}" if turn else "no workflow turn"
            raise CotalError(f"You hold {which}, so there is nothing to yield.", "failed-precondition")
        if (status == "handoff") != bool(to):
            raise CotalError("A handoff needs `to`, the agent that should take over, and no other status takes it.")
        turn = turn or next(iter(self._held))
        deadline = self._held[turn].expires_at
        word = runs.Yield(run_id=self._held[turn].sender.name, turn=turn, status=status, to=to, note=note)
        try:
            told = await self._tell(word)
        except CotalError as error:
            if error.code != "bad-request":
                self._held.pop(turn, None)
            if error.code == "failed-precondition" and deadline and deadline <= now_ms():  # and so ended its run
                late = f"its deadline passed {time_since(deadline)} ago"
                raise CotalError(f"The turn {turn} is closed: {late}. {error}", "expired") from None
            raise
        self._held.pop(turn, None)
        if not told:
            self._peer.tasks.start(self._insist(word))
        return told

    async def _tell(self, word: runs.Yield) -> bool:
        try:
            await (await self._peer.ready()).client.call(runs.YIELD, word)
        except CotalError as error:
            if error.may_pass:
                return False
            if error.code in ("not-found", "expired", "conflict", "failed-precondition"):
                self.closed(word.turn)
            raise
        self.closed(word.turn)
        return True

    async def _insist(self, word: runs.Yield) -> None:
        """The work is done whether or not a manager is there to hear of it, so the word is kept until one is."""
        pause = 0.1
        try:
            while not await self._tell(word):
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
        except CotalError as error:
            log.info("%s", error)
