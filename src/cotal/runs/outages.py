"""Tells a refusal from an outage, which is waited out and never fails a step."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from cotal.mesh.link import OUTAGE_SECONDS, Link
from cotal.wire.errors import CotalError

R = TypeVar("R")

_LONGEST_PAUSE_SECONDS = 2


class Outages:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._changed_at = -math.inf
        link.on_change.append(self._note_change)

    def _note_change(self) -> None:
        self._changed_at = monotonic()

    def since(self, moment: float) -> bool:
        """Tells whether the broker has been away at any time since that moment on the monotonic clock."""
        return not self._link.up.is_set() or self._changed_at > moment

    def around(self, moment: float) -> bool:
        """Tells as `since` does, and also counts an outage so recent that others may not have reconnected by then."""
        return self.since(moment - OUTAGE_SECONDS)

    async def outlast(
        self,
        work: Callable[[], Awaitable[R]],
        timeout: float = 0,
        waiting: Callable[[CotalError], None] = lambda error: None,
    ) -> R:
        """Repeats work for as long as an outage explains its failure.

        While the broker is up, a manager or agent that is away gets `timeout` seconds. `waiting` hears each cause.
        """
        first, pause = monotonic(), 0.05
        while True:
            began = monotonic()
            try:
                return await work()
            except CotalError as error:
                if self.around(began):
                    first = monotonic()
                away = error.retryable and (self.around(began) or monotonic() - first < timeout)
                if not (away or self.since(began)):
                    raise
                waiting(error)
            await self._link.up.wait()
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
