"""The steps that other features perform for a run: landing a branch, and adding and awaiting a task."""

import contextlib
from typing import Any

from cotal.features.landing import contract as landing
from cotal.features.tasks import contract as tasks
from cotal.lang import requests
from cotal.lang.errors import Fault
from cotal.lang.journal import JournalEntry, JournalStruct
from cotal.runs.agents import RunAgent, RunAgents
from cotal.runs.principal import RunPrincipal
from cotal.runs.run import ActiveRun
from cotal.wire.errors import CotalError
from cotal.wire.names import quote


class LandingNotes(JournalStruct, frozen=True):
    id: str
    manager: str


async def land(
    run: ActiveRun, principal: RunPrincipal, agent: RunAgent, entry: JournalEntry, request: requests.LandStep
) -> dict[str, Any]:
    """Queues an agent's branch under the step's key, so that it lands once, and waits for the verdict."""
    tree, manager = agent.launched.worktree, agent.launched.manager
    if tree is None or manager is None:
        cause = f"{agent.launched.name} has no branch of its own to land"
        raise Fault("L4000", f"{cause}: spawn it with `worktree`, in a git repository.", "landing")
    wanted = landing.LandRequest(
        names=(tree,),
        squash=request.squash,
        into=request.into,
        check=request.check,
        key=entry.request_id(run.id),
        shell=run.head.shell,
    )
    async with principal.connected() as client:
        queued = await client.call(landing.LAND, wanted, instance=manager)
        await run.annotate(entry.key, LandingNotes(queued.landings[0].id, manager))
        while (last := queued.landings[0]).is_open:
            run.obstacles[entry.key] = last.summary
            await client.call(landing.QUEUE, landing.QueueRequest(seen=queued.version), instance=manager)
            queued = await client.call(landing.LAND, wanted, instance=manager)
    return {
        "state": last.state,
        "summary": last.summary,
        "commit": last.commit,
        "files": [*last.files],
        "log": last.log,
    }


async def withdraw_landing(run: ActiveRun, principal: RunPrincipal, entry: JournalEntry) -> None:
    """Takes the landing of a cancelled step out of the queue."""

    async def withdraw() -> None:
        decision = landing.LandingDecision(id=entry.external["id"], allow=False, reason="Its workflow withdrew it.")
        async with principal.acting() as client:
            await client.call(landing.DECIDE, decision, instance=entry.external["manager"])

    if entry.external and entry.status != "ok":
        with contextlib.suppress(CotalError):  # it was settled meanwhile
            await run.context.outages.outlast(withdraw)


async def add_task(
    run: ActiveRun, agents: RunAgents, entry: JournalEntry, request: requests.AddTaskStep
) -> dict[str, str]:
    """Adds a task in the name of the run's starter, who then hears if it is blocked or stalls."""
    agent = agents.by_handle.get(request.to or "")
    to = agent.launched.id if agent else request.to
    task = tasks.NewTask(text=request.text, to=to, after=request.after, priority=request.priority)
    plan = tasks.Plan(tasks=(task,), key=entry.request_id(run.id), requester=run.head.starter.id)
    return {"task": (await run.client.call(tasks.ADD_TASKS, plan)).tasks[0].id}


async def task_closed(run: ActiveRun, task_id: str) -> dict[str, Any]:
    """Waits until one of the run's own tasks is done or cancelled."""
    if not any(entry.result == {"task": task_id} for entry, _ in run.steps(requests.AddTaskStep)):
        raise Fault("L4000", f"This run did not add the task {quote(task_id)}: pass what addTask returned.", "task")
    revision = None
    while (task := await run.client.call(tasks.SHOW_TASK, tasks.TaskRef(id=task_id, wait=True))).is_open:
        if task.state == "blocked":  # then the call above does not wait
            revision = (await run.client.call(tasks.LIST_TASKS, tasks.TaskQuery(limit=1, seen=revision))).revision
    return {"task": task.id, "state": task.state, "result": task.result}
