"""Pauses agents whose budget is spent or cannot count what they spend, and tells the operator."""

import asyncio
import math
from collections.abc import Callable, Container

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
from cotal.wire.text import some

_TEAM = "team"

Pauses = dict[str, int | None]  # when each agent was paused, by its id


class StoredBudget(Struct, frozen=True, omit_defaults=True):
    version: int
    budget: Budget
    paused: Pauses = {}


def _key(agent: str | None) -> str:
    return _TEAM if agent is None else f"agent.{name_key(agent)}"


class Budgets:
    def __init__(self, registry: Registry, spent: Callable[[Budget], UsageTotals], reporters: Container[str]) -> None:
        """`reporters` holds the ids of the agents that have ever reported tokens."""
        self._principals = registry.principals
        self._outbox = registry.outbox
        self._pauses = registry.services.find(PauseService)
        self._table = Table(registry.client.link, registry.admin, "budgets", StoredBudget)
        self._spent = spent
        self._reporters = reporters
        self._stored: dict[str, StoredBudget] = {}
        self._lock = asyncio.Lock()

    async def load(self) -> None:
        self._stored = await self._table.load()

    def statuses(self) -> tuple[BudgetStatus, ...]:
        return tuple(self._status(stored.budget) for _, stored in sorted(self._stored.items()))

    def _status(self, budget: Budget) -> BudgetStatus:
        spent = self._spent(budget)
        reached = spent.tokens >= (budget.tokens or math.inf) or (spent.cost_usd or 0) >= (budget.cost_usd or math.inf)
        return BudgetStatus(
            budget=budget,
            tokens=spent.tokens,
            cost_usd=spent.cost_usd,
            reached=reached,
            unpriced_tokens=spent.unpriced_tokens,
            uncounted=tuple(agent.name for agent in self._agents_under(budget) if agent.id not in self._reporters),
        )

    async def set(self, budget: Budget) -> BudgetStatus:
        """Sets, changes or removes a budget. The agents that no budget now stops go on."""
        if not all(limit is None or 0 < limit < math.inf for limit in (budget.cost_usd, budget.tokens)):
            raise CotalError("A budget must be more than nothing. To stop all spending, run `cotal pause`.")
        removes = budget.cost_usd is None and budget.tokens is None
        if budget.agent is not None and not (removes and _key(budget.agent) in self._stored):
            if not may_be_paused(agent := self._principals.named(budget.agent)):
                raise CotalError(f"{agent.name} is not an agent, so it has no budget: see the roster.")
            budget = replace(budget, agent=agent.name)
        async with self._lock:
            key, paused = _key(budget.agent), self._pauses_in_force()
            if removes:
                await self._table.delete(key)
                self._stored.pop(key, None)
            else:
                await self._save(key, StoredBudget(1, budget))
            await self._reconsider(paused)
            await self._enforce(key)
        return self._status(budget)

    async def begin_day(self) -> None:
        """Lets those agents go on that only yesterday's spending stopped."""
        async with self._lock:
            await self._reconsider(self._pauses_in_force())

    async def check(self, agent: Principal, spent: UsageTotals) -> None:
        """Applies the budgets that cover an agent which has just spent something."""
        async with self._lock:
            for key in self._covering(agent):
                await self._enforce(key)
            agent = self._principals.get(agent.id)
            if spent.unpriced_tokens and not agent.paused_at and (blind := self._blind_to(agent)):
                await self._pause(blind[0], [agent])
                await self._tell_operator(
                    f"Paused {agent.name}: its model's price is not known, so a budget in dollars cannot count it. "
                    f"To go on, give it one in tokens: `cotal budget {agent.name} --tokens N`."
                )

    def _covering(self, agent: Principal) -> list[str]:
        return [key for key in (_key(agent.name), _TEAM) if key in self._stored]

    def _agents_under(self, budget: Budget) -> list[Principal]:
        running = (entry for entry in self._principals.by_name.values() if may_be_paused(entry) and entry.key)
        return [agent for agent in running if _key(budget.agent) in (_TEAM, _key(agent.name))]

    def _blind_to(self, agent: Principal) -> list[str]:
        """Lists the budgets that miss some of an agent's spending, unless one in tokens limits that."""
        budgets = {key: replace(self._stored[key].budget, agent=agent.name) for key in self._covering(agent)}
        if any(budget.tokens for budget in budgets.values()):
            return []
        return [key for key, budget in budgets.items() if self._spent(budget).unpriced_tokens]

    async def _enforce(self, key: str) -> None:
        if (stored := self._stored.get(key)) is None or not (status := self._status(stored.budget)).reached:
            return
        if agents := [agent for agent in self._agents_under(stored.budget) if not agent.paused_at]:
            await self._pause(key, agents)
            wait = "wait for tomorrow, or " if stored.budget.per == "day" else ""
            await self._tell_operator(
                f"A budget is spent. {describe_budget(status)} Paused: {some([agent.name for agent in agents])}. "
                f"To go on, {wait}raise it or remove it with `cotal budget {stored.budget.agent or '--team'}`."
            )

    async def _pause(self, key: str, agents: list[Principal]) -> None:
        await self._pauses.pause(REGISTRY_ID, PauseRequest(names=tuple(agent.id for agent in agents)))
        await self._note_pauses(key, {agent.id: self._principals.by_id[agent.id].paused_at for agent in agents})

    async def _note_pauses(self, key: str, paused: Pauses) -> None:
        stored = self._stored[key]
        if not paused.items() <= stored.paused.items():
            await self._save(key, replace(stored, paused=stored.paused | paused))

    def _pauses_in_force(self) -> Pauses:
        """Gives the pauses that budgets have made and that still hold. A pause of the operator's own is not one."""
        return {
            agent_id: when
            for stored in self._stored.values()
            for agent_id, when in stored.paused.items()
            if (agent := self._principals.by_id.get(agent_id)) and may_be_paused(agent) and agent.paused_at == when
        }

    async def _reconsider(self, paused: Pauses) -> None:
        """Ends each of these pauses, or hands it to a budget that still stops its agent."""
        spent = {key for key, stored in self._stored.items() if self._status(stored.budget).reached}
        for agent_id, when in paused.items():
            agent = self._principals.by_id[agent_id]
            if stopping := [key for key in self._covering(agent) if key in spent] or self._blind_to(agent):
                await self._note_pauses(stopping[0], {agent_id: when})
            else:
                await self._pauses.unpause(REGISTRY_ID, PauseRequest(names=(agent_id,)))

    async def _save(self, key: str, stored: StoredBudget) -> None:
        await self._table.put(key, stored)
        self._stored[key] = stored

    async def _tell_operator(self, text: str) -> None:
        await self._outbox.dm(self._principals.get(OPERATOR_ID), text)
