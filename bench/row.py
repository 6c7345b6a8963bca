"""One line of the result table, and the stopwatch."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

now = time.perf_counter


@dataclass(frozen=True)
class Row:
    """The target is on `ours / reference`. For an absolute limit, give the limit as the reference and `at_most=1`."""

    what: str
    unit: str
    ours: float
    against: str
    reference: float
    at_most: float | None = None
    at_least: float | None = None
    minor: bool = False  # it is printed, and the docs list it only if it misses

    @property
    def ratio(self) -> float:
        return self.ours / self.reference

    @property
    def met(self) -> bool:
        return (self.at_most is None or self.ratio <= self.at_most) and self.ratio >= (self.at_least or 0)

    def markdown(self) -> str:
        target = f"≤ {self.at_most:g}" if self.at_most else f"≥ {self.at_least:g}" if self.at_least else ""
        cells = (
            self.what,
            f"{figure(self.ours)} {self.unit}".strip(),
            f"{self.against} {figure(self.reference)}",
            figure(self.ratio),
            target if self.met else f"{target} **missed**",
        )
        return f"| {' | '.join(cells)} |"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def timed(action: Callable[[], object]) -> float:
    """Milliseconds."""
    start = now()
    action()
    return (now() - start) * 1000


def side_by_side(rounds: int, *samplers: Callable[[], float]) -> list[float]:
    """Returns the median of each sampler. They take turns, so that a change in load falls on all alike."""
    samples = [[sample() for sample in samplers] for _ in range(rounds + 1)][1:]  # the first round warms up
    return [statistics.median(column) for column in zip(*samples, strict=True)]
