"""The board for a peer or a command: the calls, and how a model reads the answers."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from cotal.features.tasks import contract
from cotal.features.tasks.contract import Agenda, NewTask, Plan, Task, TaskChange, TaskQuery, TaskRef, whose_move
from cotal.mesh.client import Client
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.text import attribute, check_utf8, for_model, one_line

if TYPE_CHECKING:
    from cotal.agent.peer import Peer


async def list_tasks(client: Client, *, closed: bool = False) -> list[Task]:
    """Returns every page of the tasks that the caller may see."""
    page = await client.call(contract.LIST_TASKS, TaskQuery(closed=closed))
    tasks = list(page.tasks)
    while page.more:
        page = await client.call(contract.LIST_TASKS, TaskQuery(closed=closed, start=page.more))
        tasks += page.tasks
    return tasks


async def wait_for_task(client: Client, id: str) -> Task:
    """Returns a task once it is done, cancelled or blocked."""
    while True:
        task = await client.call(contract.SHOW_TASK, TaskRef(id=id, wait=True))
        if task.state in ("done", "cancelled", "blocked"):
            return task


def parse_plan(items: object) -> tuple[NewTask, ...]:
    """Reads a plan as people and models write it: a list of objects, whose `after` may hold numbers."""
    example = '[{"text": "Write it", "to": "@builder"}, {"text": "Review it", "to": "ann", "after": [1]}]'
    if not isinstance(items, list | tuple) or not all(isinstance(item, Mapping) for item in items):
        raise CotalError(f"A plan is a list of tasks, such as {example}.")
    tasks = []
    for place, item in enumerate(items, 1):
        if unknown := item.keys() - set(NewTask.__struct_fields__):
            raise CotalError(
                f"Task {place} of the plan has {one_line(str(min(unknown)), 40)}: use only text, to, after, priority."
            )
        after = item.get("after") or ()
        ids = [str(id) for id in (after if isinstance(after, list | tuple) else [after])]
        given = {key: value for key, value in item.items() if value is not None}
        try:
            tasks.append(msgspec.convert(given | {"after": ids}, NewTask))
        except msgspec.ValidationError as error:
            raise CotalError(f"Task {place} of the plan is wrong ({error}): write it as in {example}.") from None
    return tuple(tasks)


class TaskBoard:
    """A peer's side of the board, as `me.tasks` in the Python API. Every method raises CotalError."""

    def __init__(self, peer: "Peer") -> None:
        self._peer = peer

    async def add(self, text: str, to: str | None = None, *, after: Iterable[str] = (), priority: int = 0) -> Task:
        """Adds a task for a peer or an @role. Its result comes as a DM."""
        ids = [after] if isinstance(after, str) else list(after)
        return (await self.plan([{"text": text, "to": to, "after": ids, "priority": priority}], batch=False))[0]

    async def plan(self, tasks: Iterable[Mapping[str, Any]], *, batch: bool = True) -> list[Task]:
        """Adds several tasks, or none. In `after`, 1 stands for the plan's first task."""
        plan = Plan(tasks=parse_plan(list(tasks)), batch=batch, hops=self._peer.hops())
        for task in plan.tasks:
            check_utf8(task.text, "send UTF-8 text")
        return list((await self._peer.call(contract.ADD_TASKS, plan)).tasks)

    async def show(self, id: str) -> Task:
        """Returns a task with its whole text and its result."""
        return await self._peer.call(contract.SHOW_TASK, TaskRef(id=id))

    async def wait(self, id: str) -> Task:
        """Returns a task once it is done, cancelled or blocked."""
        return await wait_for_task(await self._peer.client(), id)

    async def done(self, result: str, id: str | None = None) -> Task:
        """Closes a task, by default the one in hand."""
        return await self.change("done", id, result)

    async def block(self, reason: str, id: str | None = None) -> Task:
        """Hands a task back to its requester, with what it needs."""
        return await self.change("block", id, reason)

    async def reassign(self, id: str, to: str) -> Task:
        return await self.change("reassign", id, to=to)

    async def cancel(self, id: str, reason: str = "") -> Task:
        return await self.change("cancel", id, reason)

    async def change(
        self,
        verb: Literal["done", "block", "reassign", "cancel"],
        id: str | None,
        text: str = "",
        to: str | None = None,
    ) -> Task:
        peer = self._peer
        await peer.flush_receipts()  # so that the board knows which tasks we have read
        work = await peer.work() if verb == "done" else None
        change = TaskChange(
            verb=verb, id=id, text=check_utf8(text, "send UTF-8 text"), to=to, work=work, hops=peer.hops()
        )
        return await self._peer.call(contract.CHANGE_TASK, change)

    async def list(self, *, closed: bool = False) -> list[Task]:
        """Returns the open tasks that this peer asked for or was given, and with `closed` the others too."""
        return await list_tasks(await self._peer.client(), closed=closed)


def task_line(task: Task) -> str:
    """Describes a task to a model in one line."""
    route = f"{one_line(task.requester)} to {one_line(task.assignee or 'nobody')}"
    facts = [task.state, one_line(whose_move(task, now_ms()), 300), one_line(str(task.work or ""), 300)]
    return f'{task.id} "{attribute(task.title)}" ({route}): {"; ".join(filter(None, facts))}'


def quote_text(task: Task, text: str, sender: str) -> str:
    return f'<channel source="cotal" from="{attribute(sender)}" task="{task.id}">{for_model(text)}</channel>'


def agenda_lines(agenda: Agenda) -> list[str]:
    """Tells a model what it owes, and what it waits for."""
    lines = []
    if agenda.assigned:
        lines += [
            "Tasks that you owe (close each with cotal_task done):",
            *(f"- {task_line(t)}" for t in agenda.assigned),
        ]
    if agenda.requested:
        lines += [
            "Tasks that you wait for (their results come as mail):",
            *(f"- {task_line(t)}" for t in agenda.requested),
        ]
    if agenda.left_out:
        lines.append(f"And {agenda.left_out:,} more: see cotal_task list.")
    return lines
