"""Landings that are tasks on the board. The manager does each once the tasks that it comes after, if any, are done.

Work that goes back to its agent is tried again when that agent has dealt with it. Once it has landed, the trees of the
next tasks' workers are given it, and only then does the task end and release them.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.features.landing import branches
from cotal.features.landing.contract import LandRequest
from cotal.features.landing.queue import LandingQueue, QueueEntry
from cotal.features.landing.trees import FoundTree, ProjectTrees
from cotal.features.tasks.client import wait_for_task
from cotal.features.tasks.contract import ADD_TASKS, CHANGE_TASK, HANDOVER, Handover, NewTask, Plan, TaskChange, TaskRef
from cotal.mesh.client import Client
from cotal.mesh.nursery import Nursery, first_of, log
from cotal.system.quoting import shell_quote
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.workspace.files import write_json
from cotal.workspace.git import Git
from cotal.workspace.worktrees import target_of

_RETRY_SECONDS = 2

# Queues what a caller asks for, on behalf of a task.
Enqueue = Callable[[Principal, LandRequest, str], Awaitable[list[QueueEntry]]]
# Takes a landing off the queue, for a reason.
Withdraw = Callable[[QueueEntry, str], Awaitable[None]]


class PlannedLanding(Struct, frozen=True, kw_only=True):
    """What is written down about such a task. It is a stored format, so a new field needs a default."""

    version: int = 1
    task: str
    requester_id: str
    names: tuple[str, ...]
    squash: bool
    into: str | None
    check: str | None
    attempt: int = 1
    landed: str = ""  # the summary of what earlier attempts have landed


def attempt_key(task: str, attempt: int) -> str:
    return f"{task}.{attempt}"


class PlannedLandings:
    def __init__(
        self,
        client: Client,
        nursery: Nursery,
        folder: Path,
        trees: ProjectTrees,
        queue: LandingQueue,
        enqueue: Enqueue,
        withdraw: Withdraw,
    ) -> None:
        self._client = client
        self._nursery = nursery
        self._folder = folder
        self._trees = trees
        self._queue = queue
        self._enqueue = enqueue
        self._withdraw = withdraw

    def resume(self) -> None:
        for file in self._folder.glob("*.json"):
            try:
                self._nursery.start(self._follow(msgspec.json.decode(file.read_bytes(), type=PlannedLanding), None))
            except (OSError, ValueError) as error:
                log.error("The planned landing in %s cannot be read: %s", file, error)

    async def add(self, caller: Principal, request: LandRequest) -> str:
        """Puts the landing on the board, and returns its task's id."""
        what = ", ".join(request.names) or f"the work of {', '.join(request.after)}"
        new = NewTask(text=f"Land {what}", to=self._client.link.id, after=request.after)
        plan = Plan(tasks=(new,), key=request.key, requester=caller.id, batch=True)
        (task,) = (await self._client.call(ADD_TASKS, plan)).tasks
        if task.is_open and not self._file(task.id).exists():
            terms = {name: getattr(request, name) for name in ("names", "squash", "into", "check")}
            self._save(planned := PlannedLanding(task=task.id, requester_id=caller.id, **terms))
            self._nursery.start(self._follow(planned, request.shell))
        return task.id

    def _file(self, task: str) -> Path:
        return self._folder / f"{task}.json"

    def _save(self, planned: PlannedLanding) -> None:
        write_json(self._file(planned.task), planned, private=True)

    async def _follow(self, planned: PlannedLanding, shell: str | None) -> None:
        """Works on the task whenever it is the manager's move, until it is closed. Each step can be repeated."""
        while True:
            try:
                handover = await self._client.call(HANDOVER, TaskRef(id=planned.task, wait=True))
                if handover.state == "cancelled":
                    await self._call_off(planned.task)
                if handover.state in ("done", "cancelled"):
                    break
                if handover.state == "active":
                    rest = await first_of(self._try(planned, handover, shell), self._until_cancelled(planned.task))
                    self._save(planned := replace(rest or planned, attempt=planned.attempt + 1))
            except CotalError as error:
                if error.code == "not-found":
                    break
                log.info("The landing of %s waits: %s", planned.task, error)
                await asyncio.sleep(_RETRY_SECONDS)
        self._file(planned.task).unlink(missing_ok=True)

    async def _until_cancelled(self, task: str) -> None:
        while (await wait_for_task(self._client, task)).state != "cancelled":
            await asyncio.sleep(_RETRY_SECONDS)

    async def _call_off(self, task: str) -> None:
        """Withdraws what a cancelled task still has in the queue."""
        for id in list(self._queue.entries):
            if (entry := self._queue.entries.get(id)) and entry.for_task == task and entry.landing.is_open:
                with contextlib.suppress(CotalError):  # it is landing now, so it is too late
                    await self._withdraw(entry, f"Its task {task} was cancelled.")

    async def _try(self, planned: PlannedLanding, handover: Handover, shell: str | None) -> PlannedLanding | None:
        """Makes one attempt. Returns what is left to try again, or None once it has closed or blocked the task."""
        try:
            entries = await self._land(planned, handover, shell)
        except CotalError as error:
            if error.code in ("unavailable", "deadline-exceeded"):
                raise
            await self._close(planned, "block", str(error))
            return None
        failed = [entry for entry in entries if entry.state != "landed"]
        landed = " ".join([planned.landed, *(one.landing.summary for one in entries if one not in failed)]).strip()
        summary = " ".join([landed, *(entry.landing.summary for entry in failed)]).strip()
        if not failed:
            await self._close(planned, "done", summary + await self._hand_on(planned.task, entries[0].into))
        elif all(entry.state == "denied" for entry in failed) and not handover.next:
            await self._close(planned, "cancel", summary)
        elif await self._are_fixed(failed):
            return replace(planned, names=tuple(entry.name for entry in failed), landed=landed)
        else:
            await self._close(planned, "block", summary)
        return None

    async def _land(self, planned: PlannedLanding, handover: Handover, shell: str | None) -> list[QueueEntry]:
        names = planned.names or tuple(str(found.place.path) for found in await self._trees_of(handover.workers))
        if not names:
            raise CotalError("No worker of the tasks before it has a worktree on this machine.")
        if (requester := await self._client.directory.by_id(planned.requester_id)) is None:
            raise CotalError("Whoever asked for it has left.")
        terms = {name: getattr(planned, name) for name in ("squash", "into", "check")}
        request = LandRequest(names=names, key=attempt_key(planned.task, planned.attempt), shell=shell, **terms)
        ids = [entry.id for entry in await self._enqueue(requester, request, planned.task)]
        return [await self._queue.ended(id) for id in ids]

    async def _are_fixed(self, failed: list[QueueEntry]) -> bool:
        """Waits for the work that went back. Without a new commit, another try would only send it back again."""
        for entry in failed:
            done = entry.sent_back_as and await self._ends_done(entry.sent_back_as)
            if not done or await asyncio.to_thread(Git(Path(entry.root)).tip, entry.branch) == entry.tip:
                return False
        return True

    async def _ends_done(self, task: str) -> bool:
        try:
            return (await wait_for_task(self._client, task)).state == "done"
        except CotalError as error:
            if error.code != "not-found":
                raise
            return False  # the board has forgotten it, and it may have been cancelled

    async def _close(self, planned: PlannedLanding, verb: Literal["done", "block", "cancel"], text: str) -> None:
        if verb == "block":
            text += f" Land it by hand and close {planned.task}, or cancel that."
        await self._client.call(CHANGE_TASK, TaskChange(verb=verb, id=planned.task, text=text))

    async def _trees_of(self, agents: tuple[str, ...] | list[str]) -> list[FoundTree]:
        found = []
        for agent in agents:
            with contextlib.suppress(CotalError):  # it has none
                found.append(await self._trees.find(agent))
        return found

    async def _hand_on(self, task: str, target: str) -> str:
        """Merges the target into the trees of those who may get the next tasks. Returns a sentence for them."""
        handover = await self._client.call(HANDOVER, TaskRef(id=task))  # more may have been added during the landing
        agents = [agent for agent in handover.next if not agent.startswith("@")]
        for role in {agent[1:] for agent in handover.next if agent.startswith("@")}:
            agents += [holder.entry.id for holder in await self._client.directory.holders(role)]
        for found in await self._trees_of(agents):
            try:
                await asyncio.to_thread(_catch_up, found, target)
            except (CotalError, OSError, branches.MergeConflictError) as error:
                log.info("%s was not merged into the worktree %s: %r", target, found.record.name, error)
        return f" If your worktree lacks that, run `git merge {shell_quote(target)}`." if handover.next else ""


def _catch_up(found: FoundTree, target: str) -> None:
    """Merges the target into a tree's branch, with the same care for uncommitted work as a landing. This blocks."""
    git, branch = found.repository.git, Git(found.place.path).branch() if found.place.exists else ""
    if branch and target == target_of(found.repository, found.record):
        message, old = f"Merge branch '{target}' into {branch}", git.tip(branch)
        new = branches.combine(git, old, git.tip(target), message, bases=git.bases(git.tip(target), old))
        branches.move(found.repository, branch, old, new, message)
