"""Adds up what agents have spent. There is one record for each agent and day, and no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from cotal.features.usage.contract import Grouping, UsageRow

NO_TASK = "(no task)"


class UsageTotals(Struct, frozen=True, omit_defaults=True):
    tokens: int = 0
    cost_usd: float | None = None
    estimated: bool = False
    unpriced_tokens: int = 0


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


def total(parts: Sequence[UsageTotals]) -> UsageTotals:
    costs = [part.cost_usd for part in parts if part.cost_usd is not None]
    return UsageTotals(
        tokens=sum(part.tokens for part in parts),
        cost_usd=round(sum(costs), 9) if costs else None,
        estimated=any(part.estimated for part in parts),
        unpriced_tokens=sum(part.unpriced_tokens for part in parts),
    )


def parts_of(records: Iterable[AgentDay]) -> list[UsageTotals]:
    """Lists what each agent spent on each task on each day."""
    return [part for record in records for part in record.tasks.values()]


def grouped(records: Iterable[AgentDay], by: Grouping) -> dict[str, list[UsageTotals]]:
    groups = defaultdict[str, list[UsageTotals]](list)
    for record in records:
        if by == "task":
            for task, part in record.tasks.items():
                groups[task].append(part)
        elif record.tasks:
            groups[record.name if by == "agent" else record.day] += record.tasks.values()
    return groups


def row(name: str, parts: Sequence[UsageTotals]) -> UsageRow:
    """Sums the parts. With none, the tokens are not known."""
    spent = total(parts)
    return UsageRow(
        name=name,
        tokens=spent.tokens if parts else None,
        cost_usd=spent.cost_usd,
        estimated=spent.estimated,
        unpriced_tokens=spent.unpriced_tokens,
    )
