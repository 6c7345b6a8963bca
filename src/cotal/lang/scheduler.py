"""Runs branches in order of logical time, and the one written first among equals.

That order is all there is to a race: the first branch to end has the smallest clock, live and on replay.
"""

import heapq
from collections.abc import Iterator
from types import GeneratorType

from cotal.lang import limits
from cotal.lang.branch import PAUSE, Branch, Meter, Suspend
from cotal.lang.errors import Fault, Halt, Thrown
from cotal.lang.memory import check_memory
from cotal.lang.statements import invoke
from cotal.lang.values import Value


class Scheduler:
    def __init__(self, now: int) -> None:
        self.now = now
        self.meter = Meter()
        self._queue: list[tuple[int, tuple[int, ...], int, Branch]] = []
        self._tickets = 0
        self._measuring: Iterator[bool] = iter(())
        self._measure_at = self.meter.left - limits.MEASURE_EVERY

    def wake(self, branch: Branch, at: int) -> None:
        """Replaces whatever wake-up the branch had."""
        branch.ticket = self._tickets = self._tickets + 1
        heapq.heappush(self._queue, (at, branch.order, branch.ticket, branch))

    def cancel(self, branch: Branch) -> None:
        for child in branch.children:
            self.cancel(child)
        branch.ticket = 0
        branch.children = ()
        branch.stack.clear()

    def next_wake(self) -> int | None:
        while self._queue and self._queue[0][2] != self._queue[0][3].ticket:
            heapq.heappop(self._queue)
        return self._queue[0][0] if self._queue else None

    def run(self, main: Branch) -> None:
        """Runs what is due, for about `YIELD_EVERY` steps. The program stands still while its memory is measured."""
        if self.meter.left < self._measure_at:
            self._measuring, self._measure_at = check_memory(main), self.meter.left - limits.MEASURE_EVERY
        if next(self._measuring, False):
            return
        self.meter.pause_at = self.meter.left - limits.YIELD_EVERY
        while (at := self.next_wake()) is not None and at <= self.now and not self.meter.spend(0):
            self._resume(heapq.heappop(self._queue)[3], at)

    def _resume(self, branch: Branch, at: int) -> None:
        stack = branch.stack
        value: Value = None
        error: Fault | Thrown | None = None
        branch.ticket = 0
        while stack:
            try:
                asked = stack[-1].throw(error) if error else stack[-1].send(value)
            except StopIteration as stop:
                stack.pop()
                value, error = stop.value, None
                continue
            except (Fault, Thrown) as raised:
                stack.pop()
                value, error = None, raised.with_traceback(None)
                continue
            value = error = None
            if asked is PAUSE:
                return self.wake(branch, at)
            if type(asked) is Suspend:
                return None if asked.until is None else self.wake(branch, asked.until)
            if len(stack) > limits.CALL_DEPTH:
                cause = f"Calls are nested more than {limits.CALL_DEPTH:,} deep"
                raise Halt("L4013", f"{cause}: look for a recursion that never ends.")
            stack.append(asked if type(asked) is GeneratorType else invoke(asked.function, asked.arguments, branch))
        return branch.on_end(error or value)
