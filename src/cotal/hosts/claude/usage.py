"""Reports what Claude Code uses. Tokens come from the transcript, and money and a subagent's tokens from the relay."""

from msgspec.structs import replace

from cotal.features.usage.client import UsageMeter
from cotal.features.usage.contract import Spend
from cotal.hosts.claude.relay import RelayEvent, Totals


class ClaudeUsage:
    def __init__(self, meter: UsageMeter) -> None:
        self._meter = meter
        self._totals: Totals | None = None

    def counted(self, spend: Spend, context_tokens: int) -> None:
        """Reports tokens of the main agent's. Without the relay they are priced by the model's name."""
        if self._totals:
            self._meter.spent(replace(spend, cost_usd=0))
        else:
            self._meter.spent(spend)
            self._meter.context(context_tokens)

    def relayed(self, event: RelayEvent) -> None:
        """Reports how the totals have grown. What a resumed conversation cost before is not counted again."""
        before, now = self._totals, event.totals
        if before and before.started_at == now.started_at:
            if now.cost.usd < before.cost.usd:  # it was overtaken by a later event
                now = before
            self._meter.spent(Spend(cost_usd=now.cost.usd - before.cost.usd))
        if event.agent_id and event.usage:
            self._meter.spent(replace(event.usage.spend(), cost_usd=0))
        if event.event not in ("listening", "submit"):  # those are sent from outside the session, and lack its size
            self._meter.context(now.context.tokens, now.context.window)
        self._totals = now
