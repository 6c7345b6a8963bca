"""Keeps the read model's tasks, usage and requests to land. Each of their services answers when it has a change."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from cotal.features.landing.contract import QUEUE, QueueRequest
from cotal.features.tasks.client import list_tasks
from cotal.features.tasks.contract import LIST_TASKS, TaskQuery
from cotal.features.usage.contract import USAGE, UsageQuery
from cotal.mesh.client import Client
from cotal.mesh.nursery import Nursery
from cotal.views import needs, rows
from cotal.views.model import ReadModel
from cotal.views.rows import TaskView
from cotal.wire.errors import CotalError

_PAUSE_SECONDS = 0.2
_PAUSE_PER_TASK = 0.0005  # a large board is read less often
_USAGE_PAUSE_SECONDS = 1
_RETRY_SECONDS = 2


async def _follow(read: Callable[[int | None], Awaitable[int]], pause: float) -> None:
    """Calls `read` for ever, with the revision that it last gave."""
    seen = None
    while True:
        try:
            seen = await read(seen)
        except CotalError:  # the watcher's own check says when the daemon is away
            seen = None
        await asyncio.sleep(_RETRY_SECONDS if seen is None else pause)


class WorkWatch:
    def __init__(self, client: Client, model: ReadModel, nursery: Nursery) -> None:
        self._client = client
        self._model = model
        self._nursery = nursery
        self._managers: set[str] = set()

    def start(self) -> None:
        self._nursery.start(_follow(self._read_tasks, _PAUSE_SECONDS))
        self._nursery.start(_follow(self._read_usage, _USAGE_PAUSE_SECONDS))

    def follow_landings(self, manager: str) -> None:
        if manager not in self._managers:
            self._managers.add(manager)
            self._nursery.start(_follow(partial(self._read_landings, manager), _PAUSE_SECONDS))

    async def _read_tasks(self, seen: int | None) -> int:
        page = await self._client.call(LIST_TASKS, TaskQuery(seen=seen))
        tasks = await list_tasks(self._client) if page.more else page.tasks
        self._model.tasks.replace(TaskView(key=task.id, task=task) for task in tasks)
        await asyncio.sleep(_PAUSE_PER_TASK * len(tasks))
        return page.revision

    async def _read_usage(self, seen: int | None) -> int:
        usage = await self._client.call(USAGE, UsageQuery(days=1, seen=seen))
        self._model.usage.replace(rows.usage(row) for row in usage.rows if row.tokens or row.context_tokens)
        self._model.update_connection(spent_today=rows.usage(usage.total).cost if usage.total.cost_usd else "")
        return usage.revision

    async def _read_landings(self, manager: str, seen: int | None) -> int:
        queue = await self._client.call(QUEUE, QueueRequest(seen=seen), instance=manager)
        asked = [needs.of_landing(landing, manager) for landing in queue.landings if landing.state == "asked"]
        self._model.needs.replace(asked, f"landing {manager} ")
        return queue.version
