"""Pauses agents whose budget is spent, and tells the operator."""

import asyncio
import math
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from cotal.features.pause.contract import PauseRequest
from cotal.features.pause.service import PauseService
from cotal.features.usage.contract import Budget, BudgetStatus, describe_budget
from cotal.features.usage.ledger import UsageTotals
from cotal.mesh.tables import Table
from cotal.registry.service import Registry
from cotal.wire.authority import may_be_paused
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.names import OPERATOR_ID, REGISTRY_ID, name_key

_TEAM = "team"


class StoredBudget(Struct, frozen=True, omit_defaults=True):
    version: int
    budget: Budget
    paused: dict[str, int | None] = {}  # the agents that it paused, and when
    warned: tuple[str, ...] = ()  # the agents whose spending it cannot price


def _key(agent: str | None) -> str:
    return _TEAM if agent is None else f"agent.{name_key(agent)}"


class Budgets:
    def __init__(self, registry: Registry, spent: Callable[[Budget], UsageTotals]) -> None:
        self._principals = registry.principals
        self._outbox = registry.outbox
        self._pauses = registry.services.find(PauseService)
        self._table = Table(registry.client.link, registry.admin, "budgets", StoredBudget)
        self._spent = spent
        self._stored: dict[str, StoredBudget] = {}
        self._lock = asyncio.Lock()

    async def load(self) -> None:
        self._stored = await self._table.load()

    def statuses(self) -> tuple[BudgetStatus, ...]:
        return tuple(self._status(stored.budget) for _, stored in sorted(self._stored.items()))

    def _status(self, budget: Budget) -> BudgetStatus:
        spent = self._spent(budget)
        reached = spent.tokens >= (budget.tokens or math.inf) or (spent.cost_usd or 0) >= (budget.cost_usd or math.inf)
        return BudgetStatus(budget=budget, tokens=spent.tokens, cost_usd=spent.cost_usd, reached=reached)

    async def set(self, budget: Budget) -> BudgetStatus:
        """Sets, changes or removes a budget. The agents that the old one paused go on if no budget now stops them."""
        if not all(limit is None or 0 < limit < math.inf for limit in (budget.cost_usd, budget.tokens)):
            raise CotalError("A budget must be more than nothing. To stop all spending, run `cotal pause`.")
        removes = budget.cost_usd is None and budget.tokens is None
        if budget.agent is not None and not (removes and _key(budget.agent) in self._stored):
            if not may_be_paused(agent := self._principals.named(budget.agent)):
                raise CotalError(f"{agent.name} is not an agent, so it has no budget: see the roster.")
            budget = replace(budget, agent=agent.name)
        async with self._lock:
            key = _key(budget.agent)
            paused = self._stored[key].paused if key in self._stored else {}
            if removes:
                await self._table.delete(key)
                self._stored.pop(key, None)
            else:
                await self._save(key, StoredBudget(1, budget))
            for agent_id, when in paused.items():
                await self._reconsider(self._principals.by_id[agent_id], when)
            await self._enforce(key)
        return self._status(budget)

    async def check(self, agent: Principal, spent: UsageTotals) -> None:
        """Applies the budgets that cover an agent which has just spent something."""
        async with self._lock:
            for key in self._covering(agent):
                await self._enforce(key)
                stored = self._stored[key]
                if spent.unpriced_tokens and stored.budget.tokens is None and agent.name not in stored.warned:
                    await self._tell_operator(
                        f"The price of {agent.name}'s model is not known, so a budget in dollars cannot stop it. "
                        f"Give it one in tokens: `cotal budget {agent.name} --tokens N`."
                    )
                    await self._save(key, replace(stored, warned=(*stored.warned, agent.name)))

    def _covering(self, agent: Principal) -> list[str]:
        return [key for key in (_key(agent.name), _TEAM) if key in self._stored]

    async def _enforce(self, key: str) -> None:
        if (stored := self._stored.get(key)) is None or not (status := self._status(stored.budget)).reached:
            return
        running = [entry for entry in self._principals.by_name.values() if may_be_paused(entry) and entry.key]
        agents = [agent for agent in running if key in self._covering(agent) and not agent.paused_at]
        if not agents:
            return
        await self._pauses.pause(REGISTRY_ID, PauseRequest(names=tuple(agent.id for agent in agents)))
        paused = {agent.id: self._principals.by_id[agent.id].paused_at for agent in agents}
        await self._save(key, replace(stored, paused=stored.paused | paused))
        await self._tell_operator(
            f"A budget is spent. {describe_budget(status)} Paused: {', '.join(agent.name for agent in agents)}. "
            f"To go on, raise it or remove it with `cotal budget {stored.budget.agent or '--team'}`."
        )

    async def _reconsider(self, agent: Principal, when: int | None) -> None:
        """Ends a budget's pause, or hands it to a budget that is still spent. A pause of the operator's own stays."""
        if agent.paused_at != when or not may_be_paused(agent):
            return
        for key in self._covering(agent):
            if self._status((stored := self._stored[key]).budget).reached:
                await self._save(key, replace(stored, paused=stored.paused | {agent.id: when}))
                return
        await self._pauses.unpause(REGISTRY_ID, PauseRequest(names=(agent.id,)))

    async def _save(self, key: str, stored: StoredBudget) -> None:
        await self._table.put(key, stored)
        self._stored[key] = stored

    async def _tell_operator(self, text: str) -> None:
        await self._outbox.dm(self._principals.get(OPERATOR_ID), text)
