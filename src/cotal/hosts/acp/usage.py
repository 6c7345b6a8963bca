"""Reads an ACP agent's usage. Each gives it in another place, and most only at the end of a turn."""

from msgspec.structs import replace

from cotal.features.usage.client import UsageMeter
from cotal.hosts.acp.protocol import PromptUsage, UsageUpdate


class AcpUsage:
    def __init__(self, meter: UsageMeter, *, cumulative: bool, resumed: bool) -> None:
        """Counts an agent's usage. With `cumulative`, each count that it gives holds all the earlier ones."""
        self._meter = meter
        self._cumulative = cumulative
        self._counted = PromptUsage()
        self._cost: float | None = None  # the session's so far, if the agent knows its prices
        self._reported_cost = None if resumed else 0.0

    def updated(self, update: UsageUpdate) -> None:
        self._meter.context(update.used, update.size)
        if update.cost and update.cost.currency == "USD" and update.cost.amount:
            self._cost = update.cost.amount

    def count(self, usage: PromptUsage | None) -> None:
        """Reports these tokens, with the cost that has been added since the last call."""
        spend = (usage or PromptUsage()).spend
        if usage and self._cumulative:
            before, self._counted = self._counted.spend, usage
            if spend.tokens >= before.tokens:  # else the agent has begun to count afresh
                counts = ("input", "output", "cache_read", "cache_write")
                spend = replace(
                    spend, **{name: max(0, getattr(spend, name) - getattr(before, name)) for name in counts}
                )
        if self._cost is not None:
            if self._reported_cost is not None:
                spend = replace(spend, cost_usd=max(0.0, self._cost - self._reported_cost))
            self._reported_cost = self._cost
        self._meter.spent(spend)
