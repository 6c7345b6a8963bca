"""Keeps what agents report of their spending, and answers questions about it."""

import asyncio
import datetime
import functools
from collections import defaultdict

from msgspec.structs import replace

from cotal.features.tasks.service import TasksService
from cotal.features.usage import contract, ledger, prices
from cotal.features.usage.budgets import Budgets
from cotal.features.usage.contract import Budget, BudgetStatus, Spend, Usage, UsageQuery, UsageReport, UsageRow
from cotal.features.usage.ledger import NO_TASK, AgentDay, UsageTotals
from cotal.mesh.nursery import Changes, log
from cotal.mesh.services import Service
from cotal.mesh.tables import Table
from cotal.registry.service import Registry
from cotal.wire.authority import is_operator, may_be_paused
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import name_key, owner_of
from cotal.wire.text import one_line

_CLOCK_SECONDS = 60  # a sleep until midnight would run late by as long as the machine was suspended


def _day(days_ago: int = 0) -> str:
    today = datetime.date.fromtimestamp(now_ms() / 1000)
    return datetime.date.fromordinal(max(1, today.toordinal() - days_ago)).isoformat()


def _priced(spend: Spend) -> UsageTotals:
    cost = prices.list_price(spend) if spend.cost_usd is None else spend.cost_usd
    if cost is None:
        return UsageTotals(tokens=spend.tokens, unpriced_tokens=spend.tokens)
    return UsageTotals(tokens=spend.tokens, cost_usd=cost, estimated=spend.cost_usd is None)


def _appraise(report: UsageReport) -> tuple[UsageTotals, int | None]:
    """Returns what a report adds up to, and its context's window. It may load the price library."""
    window = report.context.window
    if window is None and report.context.tokens and report.model:
        window = prices.context_window(report.model)
    return ledger.total([_priced(spend) for spend in report.spends]), window


class UsageService(Service):
    def __init__(self, registry: Registry) -> None:
        self.handlers = {
            contract.REPORT_USAGE: self.take_report,
            contract.USAGE: self.show,
            contract.SET_BUDGET: self.set_budget,
        }
        self._principals = registry.principals
        self._tasks = registry.services.find(TasksService)
        self._table = Table(registry.client.link, registry.admin, "usage", AgentDay)
        self._reporters: set[str] = set()
        self._budgets = Budgets(registry, self._spent_under, self._reporters)
        self._days: dict[str, AgentDay] = {}  # the most recently written last
        self._last_report: dict[str, str] = {}  # by agent
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._revision = now_ms()  # so that it differs after a restart
        self._revised = Changes()

    async def load(self) -> None:
        self._days = await self._table.load()
        self._last_report = {record.agent: record.report for record in self._days.values()}
        self._reporters.update(record.agent for record in self._days.values() if record.tasks)
        await self._budgets.load()

    async def run(self) -> None:
        begun = None
        while True:
            if begun != (today := _day()):
                try:
                    await self._budgets.begin_day()
                except CotalError as error:
                    log.warning("Yesterday's budgets still hold: %s", error)
                else:
                    begun = today
                    self._changed()
            await asyncio.sleep(_CLOCK_SECONDS - now_ms() / 1000 % _CLOCK_SECONDS)

    async def take_report(self, caller: str, report: UsageReport) -> None:
        agent = self._principals.get(caller)
        spent, window = await asyncio.to_thread(_appraise, report)
        async with self._locks[caller]:
            if self._last_report.get(caller) != report.id:
                key = f"{caller}.{(day := _day())}"
                tasks = dict(self._days[key].tasks) if key in self._days else {}
                if report.spends:
                    task = await self._tasks.task_of(caller, report.turn_began) or NO_TASK
                    tasks[task] = ledger.total([tasks.get(task, UsageTotals()), spent])
                record = AgentDay(
                    version=1,
                    agent=caller,
                    name=agent.name,
                    day=day,
                    tasks=tasks,
                    report=report.id,
                    model=one_line(report.model) if report.model else self._last_model(caller),
                    context_tokens=report.context.tokens,
                    context_window=window,
                )
                await self._table.put(key, record)
                self._days.pop(key, None)
                self._days[key], self._last_report[caller] = record, report.id
                if record.tasks:
                    self._reporters.add(caller)
                self._changed()
        if report.spends:
            await self._budgets.check(agent, spent)

    def _last_model(self, agent: str) -> str | None:
        """Gives the model that an agent last used, since a resumed host may name its own only with its next answer."""
        return next((record.model for record in reversed(self._days.values()) if record.agent == agent), None)

    async def set_budget(self, caller: str, budget: Budget) -> BudgetStatus:
        status = await self._budgets.set(budget)
        self._changed()
        return status

    def _changed(self) -> None:
        self._revision += 1
        self._revised.notify()

    def _records(self, agent: str | None, days: int | None) -> list[AgentDay]:
        first, name = _day(days - 1) if days else "", agent and name_key(agent)
        return [one for one in self._days.values() if one.day >= first and (not name or name_key(one.name) == name)]

    def _spent_under(self, budget: Budget) -> UsageTotals:
        return ledger.total(ledger.parts_of(self._records(budget.agent, 1 if budget.per == "day" else None)))

    async def show(self, caller: str, query: UsageQuery) -> Usage:
        if query.days is not None and query.days < 1:
            raise CotalError("The number of days is 1 or more.")
        if query.seen == self._revision:
            await self._revised.wait(contract.WATCH_SECONDS)
        person = self._principals.get(caller)

        @functools.cache
        def is_visible(agent: str) -> bool:
            return is_operator(person) or owner_of(agent) == person.owner

        latest = {record.name: record for record in self._records(query.agent, None) if is_visible(record.agent)}
        records = [record for record in self._records(query.agent, query.days) if is_visible(record.agent)]
        groups = ledger.grouped(records, query.by)
        if query.agent and not latest:
            self._principals.named(query.agent)  # which refuses a name that nobody has had
        if query.by == "agent":
            for entry in self._principals.by_name.values():
                asked_for = name_key(query.agent or entry.name) == name_key(entry.name)
                if may_be_paused(entry) and entry.key and is_visible(entry.id) and asked_for:
                    groups.setdefault(entry.name, [])
            rows = [_with_context(ledger.row(name, group), latest.get(name)) for name, group in groups.items()]
            rows.sort(key=lambda row: row.name.casefold())
        else:
            rows = [ledger.row(name, group) for name, group in groups.items()]
            rows.sort(key=lambda row: (len(row.name), row.name))  # T9 before T10
        if query.by == "task" and is_operator(person):
            rows = [replace(row, title=self._tasks.title_of(row.name)) for row in rows]
        budgets = self._budgets.statuses() if is_operator(person) else ()
        total = ledger.row("total", ledger.parts_of(records))
        return Usage(rows=tuple(rows), total=total, budgets=budgets, revision=self._revision)


def _with_context(row: UsageRow, latest: AgentDay | None) -> UsageRow:
    if latest is None:
        return row
    return replace(row, model=latest.model, context_tokens=latest.context_tokens, context_window=latest.context_window)


SERVICE = UsageService
