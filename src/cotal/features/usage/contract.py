"""What agents spend, as the registry keeps it. None stands for what is not known, and never for nothing."""

from typing import Literal

from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.text import some

Grouping = Literal["agent", "task", "day"]
Period = Literal["day", "total"]  # a day is the daemon's local one

WATCH_SECONDS = 20


class Spend(Contract, frozen=True, kw_only=True):
    """What one model request used, or several if the host gives no less. No token is in two of the counts."""

    input: int = 0
    output: int = 0  # with reasoning
    cache_read: int = 0
    cache_write: int = 0
    cost_usd: float | None = None  # the host's own figure. Without one it is priced by the model's name
    model: str | None = None  # by default, the one that the host last reported

    @property
    def tokens(self) -> int:
        """The count that people are shown. It leaves out what was read from a cache, which each request repeats."""
        return self.input + self.output + self.cache_write


class ContextSize(Contract, frozen=True):
    tokens: int | None = None
    window: int | None = None


class UsageReport(Contract, frozen=True, kw_only=True):
    id: str  # a repeat under this id is not counted again
    spends: tuple[Spend, ...] = ()
    turn_began: int = 0  # epoch milliseconds. A task that was closed since then still gets the turn's last words
    context: ContextSize = ContextSize()
    model: str | None = None


class Budget(Contract, frozen=True, kw_only=True):
    """A limit on money, tokens or both. With neither, it removes the budget."""

    agent: str | None = None  # a name, or None for the whole team
    cost_usd: float | None = None
    tokens: int | None = None
    per: Period = "day"


class BudgetStatus(Contract, frozen=True, kw_only=True, omit_defaults=False):
    budget: Budget
    tokens: int  # spent in its period
    cost_usd: float | None
    reached: bool
    unpriced_tokens: int = 0  # those that the cost leaves out
    uncounted: tuple[str, ...] = ()  # its running agents that have never reported tokens, as some hosts do not


class UsageRow(Contract, frozen=True, kw_only=True, omit_defaults=False):
    name: str  # an agent's name, a task's id, or a day such as 2027-01-04
    tokens: int | None = None
    cost_usd: float | None = None
    estimated: bool = False  # some of the cost is from list prices, and not from the host
    unpriced_tokens: int = 0  # those that the cost leaves out, because their price is not known
    title: str | None = None  # of a task
    # The rest is for agents.
    model: str | None = None
    context_tokens: int | None = None
    context_window: int | None = None


class UsageQuery(Contract, frozen=True, kw_only=True):
    by: Grouping = "agent"
    agent: str | None = None  # only what this one spent
    days: int | None = None  # only the last so many days; 1 is today
    seen: int | None = None  # a `revision`: the answer then waits for a change, or for WATCH_SECONDS


class Usage(Contract, frozen=True, kw_only=True):
    rows: tuple[UsageRow, ...] = ()  # by agent they include stopped agents, and running ones that have reported nothing
    total: UsageRow = UsageRow(name="total")
    budgets: tuple[BudgetStatus, ...] = ()
    revision: int = 0


USAGE = Command("registry", "usage", UsageQuery, Usage, "owner", "read", timeout=WATCH_SECONDS + 15)
# One that is reached pauses its agents, and the operator gets a notice from the mesh.
SET_BUDGET = Command("registry", "set-budget", Budget, BudgetStatus, "admin")
REPORT_USAGE = Command("registry", "report-usage", UsageReport, Nothing, "peer")
# The instance is the agent's id. It returns when the host is done, and fails with `unimplemented` if the host cannot.
COMPACT = Command("agent", "compact", Nothing, Nothing, "owner", timeout=600)


def money(cost_usd: float | None, *, estimated: bool = False) -> str:
    """Returns an amount for a person, such as "$1.25", "~$0.0042" or "unknown"."""
    if cost_usd is None:
        return "unknown"
    digits = 4 if 0 < cost_usd < 0.01 else 2
    return f"{'~' if estimated else ''}${cost_usd:,.{digits}f}"


def context_fullness(row: UsageRow) -> str:
    """Returns how full an agent's context is, such as "42% of 200,000", or "" if that is not known."""
    if row.context_tokens is None:
        return ""
    if not row.context_window:
        return f"{row.context_tokens:,}"
    return f"{row.context_tokens / row.context_window:.0%} of {row.context_window:,}"


def describe_budget(status: BudgetStatus) -> str:
    """Returns a sentence such as "The team has spent $3.10 of $20.00 today.", and what that leaves out."""
    budget = status.budget
    amounts = [
        budget.cost_usd and f"{money(status.cost_usd or 0)} of {money(budget.cost_usd)}",
        budget.tokens and f"{status.tokens:,} of {budget.tokens:,} tokens",
    ]
    period = "today" if budget.per == "day" else "in all"
    spent = f"{budget.agent or 'The team'} has spent {' and '.join(str(one) for one in amounts if one)} {period}."
    if budget.cost_usd and status.unpriced_tokens:
        spent += f" The dollars leave out {status.unpriced_tokens:,} tokens whose price is not known."
    if status.uncounted:
        spent += f" Not counted, having reported no usage: {some(status.uncounted)}."
    return spent
