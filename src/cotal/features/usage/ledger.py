"""Adds up what agents have spent. There is one record for each agent and day, and no I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from cotal.features.usage.contract import UsageRow

NO_TASK = "(no task)"


class UsageTotals(Struct, frozen=True, omit_defaults=True):
    tokens: int = 0
    cost_usd: float | None = None
    estimated: bool = False
    unpriced_tokens: int = 0

    def __add__(self, other: "UsageTotals") -> "UsageTotals":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return UsageTotals(
            tokens=self.tokens + other.tokens,
            cost_usd=round(sum(costs), 9) if costs else None,
            estimated=self.estimated or other.estimated,
            unpriced_tokens=self.unpriced_tokens + other.unpriced_tokens,
        )


class AgentDay(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The stored record."""

    version: int
    agent: str  # an id
    name: str
    day: str
    tasks: dict[str, UsageTotals] = {}
    report: str = ""  # the id of the last one that was counted
    model: str | None = None
    context_tokens: int | None = None
    context_window: int | None = None


class Line(NamedTuple):
    """What one agent spent on one task in one day. Its fields are named for the groupings."""

    agent: str
    task: str
    day: str
    totals: UsageTotals


def lines(records: Iterable[AgentDay]) -> Iterator[Line]:
    for record in records:
        for task, totals in record.tasks.items():
            yield Line(record.name, task, record.day, totals)


def total(some: Iterable[Line]) -> UsageTotals:
    return sum((line.totals for line in some), UsageTotals())


def row(name: str, some: list[Line]) -> UsageRow:
    """Sums lines. With none, the tokens are not known."""
    spent = total(some)
    return UsageRow(
        name=name,
        tokens=spent.tokens if some else None,
        cost_usd=spent.cost_usd,
        estimated=spent.estimated,
        unpriced_tokens=spent.unpriced_tokens,
    )
