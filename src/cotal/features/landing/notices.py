"""What agents and the operator are told about conflicts and landings."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cotal.features.landing.contract import Tree
from cotal.features.landing.queue import QueueEntry
from cotal.features.receipts.contract import WITHDRAW_NOTICE, Notice
from cotal.features.tasks.contract import ADD_TASKS, SHOW_TASK, NewTask, Plan, TaskRef
from cotal.mesh.client import Client
from cotal.mesh.nursery import log
from cotal.mesh.outbox import Outbox
from cotal.system.quoting import shell_quote
from cotal.wire.authority import is_owner
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.names import OPERATOR_ID
from cotal.wire.text import plural, some
from cotal.workspace.files import write_json

Pair = tuple[str, str, str]  # a project, the tree that was told, and the tree that it conflicts with


class Notices:
    def __init__(self, client: Client, told_file: Path) -> None:
        self._client = client
        self._told_file = told_file

    async def _send(self, reader: Principal, text: str, id: str | None = None, *, wake: bool = True) -> None:
        outbox = Outbox(self._client, await self._client.directory.me())
        await outbox.dm(reader, text, wake=wake, id=id)

    async def warn_of_conflicts(
        self, root: str, trees: Sequence[Tree], workers: Mapping[str, Principal], ours: Collection[str]
    ) -> None:
        """Tells each of two working agents that they conflict. It is news again only once either has landed.

        `workers` are by tree. Managers may share a project, so each tells only the agents whose ids are in `ours`.
        """
        before: set[Pair] = set()
        with contextlib.suppress(OSError, ValueError):
            before = msgspec.json.decode(self._told_file.read_bytes(), type=set[Pair])
        with_work = {tree.name for tree in trees if tree.files or tree.problem}
        told = {pair for pair in before if pair[0] != root or with_work.issuperset(pair[1:])}
        clashes = [(tree, conflict) for tree in trees for conflict in tree.conflicts if conflict.branch != tree.target]
        try:
            for tree, conflict in clashes:
                pair = root, tree.name, conflict.other
                if pair not in told and workers.keys() >= set(pair[1:]) and workers[tree.name].id in ours:
                    text = (
                        f"Your changes to {some(conflict.files, 5)} conflict with those of "
                        f"{workers[conflict.other].name} on {conflict.branch}. Whoever lands second must resolve that."
                    )
                    await self._send(workers[tree.name], text, wake=False)
                    told.add(pair)
        finally:
            if told != before:
                write_json(self._told_file, told, private=True)

    async def ask_operator(self, entry: QueueEntry) -> None:
        check = f" That runs `{entry.check}` on its code." if entry.check else " The project has no check."
        text = (
            f"{entry.requester} asks to land {entry.branch} on {entry.into}.{check} See `cotal diff {entry.name}`, "
            f"then `cotal land --allow {entry.id}` or `cotal land --deny {entry.id}`."
        )
        try:
            await self._send(await self._person(), text, _request_id(entry))
        except CotalError as error:  # `cotal land` and the views still show it
            log.warning("The operator was not told of the request %s: %s", entry.id, error)

    async def withdraw_request(self, entry: QueueEntry) -> None:
        """Takes a request that no longer waits out of the operator's inbox."""
        try:
            await self._client.call(WITHDRAW_NOTICE, Notice(id=_request_id(entry), to=(await self._person()).id))
        except CotalError as error:
            log.warning("The request %s stays in the operator's inbox: %s", entry.id, error)

    async def report(self, entry: QueueEntry, earlier_task: str | None, *, more_to_come: bool) -> QueueEntry:
        """Sends work back to its agent, and tells the requester. Returns the entry with what came of that.

        `earlier_task` is the one as which this same commit last went back.
        """
        if entry.state == "landed" and entry.uncommitted:
            entry = _with_sentence(entry, f"Left out: {plural(entry.uncommitted, 'uncommitted file')}.")
        if entry.state in ("conflict", "red") and entry.agent_id:
            try:
                entry = await self._send_back(entry, earlier_task)
            except CotalError as error:
                entry = _with_sentence(entry, f"It could not go back to its agent. {error}")
        try:
            await self._tell_requester(entry, more_to_come)
        except CotalError as error:
            log.warning("%s was not told how %s ended: %s", entry.requester, entry.id, error)
        return entry

    async def _tell_requester(self, entry: QueueEntry, more_to_come: bool) -> None:
        """Tells an agent every result, and a person only what nobody else is dealing with."""
        requester = await self._client.directory.by_id(entry.requester_id)
        if entry.for_task or (requester and requester.kind == "run"):  # those follow the queue themselves
            return
        if requester is None or requester.retired:
            requester = await self._person()
        settled = entry.state in ("landed", "denied")
        if not (is_owner(requester) and (settled or entry.sent_back_as)):
            wake = not more_to_come if settled else not entry.sent_back_as
            await self._send(requester, entry.landing.summary, f"landing-{entry.id}-{entry.asked_at}", wake=wake)

    async def _send_back(self, entry: QueueEntry, earlier_task: str | None) -> QueueEntry:
        with contextlib.suppress(CotalError):  # the board has forgotten it
            if earlier_task and (task := await self._client.call(SHOW_TASK, TaskRef(id=earlier_task))).is_open:
                sent = replace(entry, sent_back_as=task.id)
                return _with_sentence(sent, f"{task.assignee} still has that as the task {task.id}.")
        merge = f"`git merge {shell_quote(entry.into)}`"
        if entry.state == "conflict":
            text = (
                f"Resolve the conflict between {entry.branch} and {entry.into}.\n"
                f"It is in {some(entry.files, 30)}. In your worktree run {merge}, resolve it and commit."
            )
        else:
            text = (
                f"Fix the check, which fails when {entry.branch} is merged with {entry.into}.\n"
                f"In your worktree run {merge}, fix it and commit. {entry.detail} Its output ends:\n{entry.log}"
            )
        new = NewTask(text=text, to=entry.agent_id)
        # A landing that is a task tries again by itself, so the fix need not wake its requester.
        key = f"landing-{entry.id}-{entry.asked_at}"
        plan = Plan(tasks=(new,), key=key, requester=entry.requester_id, batch=entry.for_task is not None)
        (task,) = (await self._client.call(ADD_TASKS, plan)).tasks
        sent = replace(entry, sent_back_as=task.id)
        return _with_sentence(sent, f"It went back to {task.assignee} as the task {task.id}.")

    async def _person(self) -> Principal:
        """Returns the person whose manager this is."""
        me = await self._client.directory.me()
        starter = await self._client.directory.by_id(me.parent) if me.parent else None
        return starter if starter and is_owner(starter) else await self._client.directory.addressee(OPERATOR_ID)


def _request_id(entry: QueueEntry) -> str:
    return f"landing-{entry.id}-asked"


def _with_sentence(entry: QueueEntry, sentence: str) -> QueueEntry:
    return replace(entry, detail=f"{entry.detail} {sentence}".lstrip())
