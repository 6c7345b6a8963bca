"""Answers for the worktrees on a manager's machine, and runs its landing queue."""

import asyncio

from msgspec.structs import replace

from cotal.features.landing import contract
from cotal.features.landing.contract import (
    Diff,
    DiffRequest,
    Landing,
    LandingDecision,
    Landings,
    LandRequest,
    QueueRequest,
    Removed,
    RemoveRequest,
    Tree,
    TreeRequest,
    Trees,
)
from cotal.features.landing.notices import Notices
from cotal.features.landing.planned import PlannedLandings, attempt_key
from cotal.features.landing.queue import LandingQueue, QueueEntry
from cotal.features.landing.trees import FoundTree, ProjectTrees
from cotal.manager.service import Manager
from cotal.mesh.nursery import Nursery
from cotal.mesh.services import Service
from cotal.wire.authority import commands_manager, is_owner, may_handle_worktree
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.text import one_line, plural
from cotal.workspace import worktree_removal, worktrees
from cotal.workspace.config import load_config
from cotal.workspace.git import Git
from cotal.workspace.meshes import managers_folder

_WATCH_SECONDS = 45


class LandingService(Service):
    def __init__(self, manager: Manager) -> None:
        link = manager.client.link
        folder = managers_folder(link.login.space) / link.id / "landing"
        self._id = link.id
        self._team = manager.team
        self._notices = Notices(manager.client, folder / "conflicts.json")
        self._trees = ProjectTrees(manager.client, manager.team, folder / "objects", self._notices)
        self._queue = LandingQueue(folder / "queue.json", link.id, self._report)
        self._planned = PlannedLandings(
            manager.client, manager.nursery, folder / "planned", self._trees, self._queue, self._request, self._withdraw
        )
        self._adding = asyncio.Lock()
        self.handlers = {
            contract.TREES: self._list_trees,
            contract.DIFF: self._diff,
            contract.REMOVE: self._remove,
            contract.RESTORE: self._restore,
            contract.LAND: self._land,
            contract.QUEUE: self._list_landings,
            contract.DECIDE: self._decide,
        }

    async def load(self) -> None:
        self._queue.load()

    async def run(self) -> None:
        self._planned.resume()
        async with Nursery() as nursery:
            nursery.start(self._queue.run())
            await self._trees.run()

    async def _find(self, caller: Principal, name: str) -> FoundTree:
        found = await self._trees.find(name)
        if not may_handle_worktree(caller, self._id, found.record.agent, found.record.parent):
            problem = f"The worktree {found.record.name} is not yours or your own teammate's: ask the operator."
            raise CotalError(problem, "permission-denied")
        return found

    async def _list_trees(self, caller: Principal, _: Nothing) -> Trees:
        return Trees(tuple(await self._trees.rows()))

    async def _diff(self, caller: Principal, request: DiffRequest) -> Diff:
        found = await self._find(caller, request.name)
        return await asyncio.to_thread(found.survey.diff, found.record, request)

    async def _remove(self, caller: Principal, request: RemoveRequest) -> Removed:
        found = await self._find(caller, request.name)
        if request.force and not is_owner(caller):
            raise CotalError("Only the operator may remove work that is nowhere else.", "permission-denied")
        tree = found.place
        if user := await self._trees.user_of(found):
            raise CotalError(f"The worktree {tree.path} is kept, as {user} works in it: stop that first.", "conflict")
        deleted = await asyncio.to_thread(worktree_removal.remove, found.repository, found.record, force=request.force)
        return Removed(name=tree.name, path=str(tree.path), branch=tree.branch if deleted else None)

    async def _restore(self, caller: Principal, request: TreeRequest) -> Tree:
        return await self._trees.restore(request.name)

    async def _land(self, caller: Principal, request: LandRequest) -> Landings:
        if not commands_manager(caller, self._id) and (request.into is not None or request.check is not None):
            raise CotalError("Only the operator may choose a landing's branch or its check.", "permission-denied")
        if request.check is not None and not request.check.strip():  # as from a variable that is not set
            raise CotalError("The check is empty: give a command, or `true` to land without one.")
        if request.after:
            for name in request.names:
                await self._find(caller, name)
            return Landings(task=await self._planned.add(caller, request))
        if not request.names:
            raise CotalError("Name the worktrees to land.")
        entries = await (self._request_as_task if request.as_task else self._request)(caller, request)
        return Landings(tuple(entry.landing for entry in entries), self._queue.version, entries[0].for_task)

    async def _request_as_task(self, caller: Principal, request: LandRequest) -> list[QueueEntry]:
        """Queues trees under a task of the caller's, so that its own task stays open. A repeat adds no other."""
        wanted = await self._plan_all(caller, request)
        repeated = [
            other
            for entry in wanted
            for other in self._open_entries_like(entry)
            if other.for_task and _terms(replace(other, key=entry.key)) == _terms(entry)
        ]
        if len(repeated) == len(wanted):
            return repeated
        task = await self._planned.add(caller, request)
        return await self._request(caller, replace(request, key=attempt_key(task, 1)), task)

    def _open_entries_like(self, entry: QueueEntry) -> list[QueueEntry]:
        return [other for other in self._queue.entries.values() if other.landing.is_open and _same_tree(other, entry)]

    async def _request(self, caller: Principal, request: LandRequest, task: str | None = None) -> list[QueueEntry]:
        """Queues all the named trees, or none of them."""
        async with self._adding:
            entries = [
                entry
                for entry in self._queue.entries.values()
                if request.key and (entry.requester_id, entry.key) == (caller.id, request.key)
            ]
            if not entries:
                wanted = await self._plan_all(caller, request)
                entries = await self._enqueue(caller, request, [replace(one, for_task=task) for one in wanted])
        return entries

    async def _plan_all(self, caller: Principal, request: LandRequest) -> list[QueueEntry]:
        trees = {found.place.path: found for found in [await self._find(caller, name) for name in request.names]}
        return [await asyncio.to_thread(self._plan, caller, request, found) for found in trees.values()]

    def _plan(self, caller: Principal, request: LandRequest, found: FoundTree) -> QueueEntry:
        """Describes the landing that a caller asks for, or refuses it. This blocks."""
        record, tree, git = found.record, found.place, found.repository.git
        config, in_command = load_config(found.repository.root), commands_manager(caller, self._id)
        own_target = record.target or worktrees.target_of(found.repository, record)  # one that is gone is refused
        into = own_target if request.into is None else request.into
        if into is None:
            raise CotalError(
                f"No branch is checked out for {tree.name} to land on: pass --into.", "failed-precondition"
            )
        if not git.tip(into):
            raise CotalError(f"There is no branch {quote(into)} to land on: name one with --into.", "not-found")
        branch, tip, uncommitted = _committed_work(found)
        if request.head not in (None, tip):
            raise CotalError(f"{tree.name} has committed since you read its diff: read it again.", "conflict")
        if branch == into:
            raise CotalError(f"{tree.name} works on {into} itself: pass --into, with another branch.")
        if tip == record.start:
            left = f", only {plural(uncommitted, 'uncommitted file')}: have it commit" if uncommitted else ""
            raise CotalError(f"{tree.name} has no commit to land{left}.", "failed-precondition")
        check = config.land_check() if request.check is None else request.check
        if check:
            config.worktree(None, None)  # the check's tree is set up too, so that must be approved
        return QueueEntry(
            root=tree.root,
            name=tree.name,
            branch=branch,
            tip=tip,
            into=into,
            squash=request.squash,
            check=check or None,
            requester=caller.name,
            requester_id=caller.id,
            agent_id=None if caller.kind == "run" else record.agent or self._trees.agent_in(tree),
            key=request.key,
            asked_at=now_ms(),
            state="queued" if in_command or config.agents_may_land() else "asked",
            uncommitted=uncommitted,
        )

    async def _enqueue(self, caller: Principal, request: LandRequest, wanted: list[QueueEntry]) -> list[QueueEntry]:
        """Adds entries to the queue. A repeat is not added again, and an unanswered request is replaced."""
        entries = {}
        for entry in wanted:
            for other in self._open_entries_like(entry):
                if other.state == "asked" and entry.state == "queued" and is_owner(caller):  # this answers it
                    theirs = {
                        name: getattr(other, name) for name in ("id", "requester", "requester_id", "key", "for_task")
                    }
                    entries[entry.name] = replace(entry, **theirs)
                    self._queue.update(entries[entry.name], shell=self._team.shell(caller, request.shell))
                    await self._notices.withdraw_request(other)
                elif _terms(other) == _terms(entry):
                    entries[entry.name] = other
                elif other.state == "asked" and other.requester_id == caller.id:
                    self._queue.update(replace(other, state="denied", detail="A later request took its place."))
                    await self._notices.withdraw_request(other)
        fresh = [entry for entry in wanted if entry.name not in entries]
        for entry in self._queue.add(fresh, self._team.shell(caller, request.shell)):
            entries[entry.name] = entry
            if entry.state == "asked":
                await self._notices.ask_operator(entry)
        return [entries[entry.name] for entry in wanted]

    async def _list_landings(self, caller: Principal, request: QueueRequest) -> Landings:
        if request.seen == self._queue.version:
            await self._queue.changes.wait(_WATCH_SECONDS)
        entries = self._queue.entries.values()
        visible = [e for e in entries if may_handle_worktree(caller, self._id, e.agent_id, e.requester_id)]
        return Landings(tuple(entry.landing for entry in visible), self._queue.version)

    async def _decide(self, caller: Principal, decision: LandingDecision) -> Landing:
        if (entry := self._queue.entries.get(decision.id.upper())) is None:
            raise CotalError(f"There is no landing {quote(decision.id)}: see `cotal land`.", "not-found")
        if not (may_handle_worktree(caller, self._id, entry.requester_id) and (is_owner(caller) or not decision.allow)):
            raise CotalError("Only the operator may answer for that landing.", "permission-denied")
        if not entry.landing.is_open or (decision.allow and entry.state != "asked"):
            raise CotalError(f"{entry.id} is settled already: {entry.landing.summary}", "conflict")
        if decision.allow:
            self._queue.update(replace(entry, state="queued"), shell=self._team.shell(caller, decision.shell))
            await self._notices.withdraw_request(entry)
        else:
            await self._withdraw(entry, one_line(decision.reason, 1_000))
        return self._queue.entries[entry.id].landing

    async def _withdraw(self, entry: QueueEntry, reason: str) -> None:
        await self._queue.withdraw(entry.id, reason)
        if entry.state == "asked":
            await self._notices.withdraw_request(entry)

    async def _report(self, entry: QueueEntry) -> QueueEntry:
        others = [other for other in self._queue.entries.values() if other.id != entry.id]
        more_to_come = any(other.requester_id == entry.requester_id and other.landing.is_open for other in others)
        repeats = [o for o in others if _same_tree(o, entry) and (o.tip, o.state) == (entry.tip, entry.state)]
        earlier_task = repeats[-1].sent_back_as if repeats else None
        return await self._notices.report(entry, earlier_task, more_to_come=more_to_come)


def _committed_work(found: FoundTree) -> tuple[str, str, int]:
    """Returns the branch that a tree is on, its commit, and how many files are uncommitted. This blocks."""
    tree, tip = found.place, found.repository.git.tip(found.place.branch)
    if not tree.exists:
        return tree.branch, tip, 0
    git = Git(tree.path)
    branch, head = git.branch(), git.commit("HEAD")
    if not head or (not branch and head != tip):
        fix = f"have it finish {operation}" if (operation := git.unfinished()) else f"have it go back to {tree.branch}"
        raise CotalError(f"The worktree {tree.name} is on no branch: {fix}.", "failed-precondition")
    return branch or tree.branch, head, len(git.uncommitted())


def _same_tree(one: QueueEntry, other: QueueEntry) -> bool:
    return (one.root, one.name) == (other.root, other.name)


def _terms(entry: QueueEntry) -> tuple[object, ...]:
    return entry.requester_id, entry.key, entry.tip, entry.into, entry.squash, entry.check


SERVICE = LandingService
