"""One line of execution, and what its code can yield: a `FunctionCall`, another routine, `Suspend` or `PAUSE`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import TYPE_CHECKING, Final, NamedTuple

from cotal.lang import limits
from cotal.lang.errors import Abrupt, Fault, Halt
from cotal.lang.values import Array, Builtin, Function, Routine, Value, check_length, kind_of

if TYPE_CHECKING:
    from cotal.lang.ledger import Ledger
    from cotal.lang.scheduler import Scheduler


class FunctionCall(NamedTuple):
    """Runs a program's function on the branch's own stack, so that its recursion is not Python's."""

    function: Function
    arguments: list[Value]


class Suspend(NamedTuple):
    """Sleeps until that time, or until something wakes the branch."""

    until: int | None


PAUSE: Final = object()  # lets the host do other work


class Meter:
    """The steps that one execution has left, and the count at which it next pauses."""

    __slots__ = ("left", "pause_at")

    def __init__(self) -> None:
        self.left: float = limits.STEP_BUDGET
        self.pause_at: float = self.left

    def spend(self, steps: float) -> bool:
        """Says whether it is time to yield `PAUSE`."""
        self.left -= steps
        if self.left < 0:
            cause = f"The program took more than {limits.STEP_BUDGET:,} steps of computing"
            raise Halt("L4013", f"{cause}: look for an endless loop, or leave heavy work to an agent.")
        return self.left < self.pause_at


class Branch:
    """The top level of a program, or one branch of a scope. Branches run in order of `clock`, then of `order`."""

    __slots__ = (
        *("children", "clock", "counts", "draws", "ledger", "meter", "on_end", "once", "order", "path", "scheduler"),
        *("stack", "ticket"),
    )

    def __init__(self, scheduler: Scheduler, ledger: Ledger, path: str, order: tuple[int, ...], clock: int) -> None:
        self.scheduler = scheduler
        self.ledger = ledger
        self.meter: Meter = scheduler.meter
        self.path = path
        self.order = order
        self.clock = clock
        self.once = False
        self.counts: dict[str, int] = {}
        self.draws = 0
        self.children: Sequence[Branch] = ()
        self.stack: list[Routine[Value]] = []
        self.ticket = 0  # names the one wake-up that still counts
        self.on_end: Callable[[Value | Abrupt], None]

    def next_key(self, kind: str, name: str) -> str:
        label = f"{kind}:{name}" if name else kind
        occurrence = self.counts[label] = self.counts.get(label, -1) + 1
        return f"{self.path}/{label}#{occurrence}"

    def array(self, items: Sequence[Value]) -> Array:
        self.reserve_items(len(items))
        return Array(items, self)

    def reserve_items(self, count: int) -> None:
        check_length(count, Array)
        self.meter.spend(1 + count / limits.ITEMS_PER_STEP)

    def reserve_text(self, length: int) -> None:
        check_length(length, str)
        self.meter.spend(length / limits.UNITS_PER_STEP)

    def call(self, function: Value, *arguments: Value) -> Routine[Value]:
        if self.meter.spend(1):
            yield PAUSE
        if type(function) is Builtin:
            for argument in arguments:
                if type(argument) is str:
                    self.meter.spend(len(argument) / limits.UNITS_PER_STEP)
            result = function(self, list(arguments))
            if type(result) is GeneratorType:
                # On the branch's stack too: builtins can be each other's callbacks to any depth.
                return (yield result)
            return result
        if not isinstance(function, Function):
            raise Fault("L4011", f"The program calls {kind_of(function)}, which is not a function.")
        return (yield FunctionCall(function, list(arguments)))
