"""Checks what a caller asks of the board, and shows it only what it may see. It does no I/O.

Every check comes before the first change, so a refusal changes nothing.
"""

import graphlib
import itertools

import msgspec

from cotal.features.tasks.board import Board
from cotal.features.tasks.contract import (
    Agenda,
    FirstPrompt,
    Handover,
    NewTask,
    Owed,
    Plan,
    Task,
    TaskChange,
    TaskQuery,
    Tasks,
)
from cotal.features.tasks.guard import Guard
from cotal.features.tasks.letters import title
from cotal.features.tasks.states import TaskRecord
from cotal.wire import limits
from cotal.wire.answers import OpenMessage
from cotal.wire.authority import is_operator, may_ask_for
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.messages import bounded_hops
from cotal.wire.names import check_role, did_you_mean, name_key, quote
from cotal.wire.text import for_model, for_terminal

_AGENDA_ROWS = 20
_AGENDA_OWED = 256


class TaskRequests:
    def __init__(self, board: Board, guard: Guard) -> None:
        self._board = board
        self._guard = guard
        self._store = board.store
        self._team = board.team

    # Adding

    def add(self, caller: Principal, plan: Plan) -> list[TaskRecord]:
        requester = self._peer(plan.requester) if plan.requester else caller
        if plan.requester and not may_ask_for(caller, requester):
            raise CotalError(
                "Only the operator adds a task in another's name: add it as your own.", "permission-denied"
            )
        if plan.key and (known := self._store.by_key.get((requester.id, plan.key))):
            return known
        if not 0 < len(plan.tasks) <= limits.PLAN_TASKS:
            raise CotalError(f"A plan has from 1 to {limits.PLAN_TASKS} tasks: add a larger one in parts.")
        if len(self._store.requested[requester.id]) + len(plan.tasks) > limits.OPEN_TASKS:
            raise CotalError(
                f"One requester can have {limits.OPEN_TASKS:,} open tasks: close or cancel some.", "resource-exhausted"
            )
        first = self._store.last_number + 1
        tasks = {
            number: self._record(caller, requester, plan, new, number, first)
            for number, new in enumerate(plan.tasks, first)
        }
        try:
            order = list(graphlib.TopologicalSorter({n: task.after for n, task in tasks.items()}).static_order())
        except graphlib.CycleError as error:
            ring = " after ".join(str(number - first + 1) for number in reversed(error.args[1]))
            raise CotalError(f"Nothing was added, as the plan has a cycle ({ring}): take out one link.") from None
        for number in order:  # so that a crash can store no task without those that it comes after
            if number in tasks:
                tasks[number].added_by = caller.id if plan.requester else None
                self._board.add(tasks[number])
        return list(tasks.values())

    def add_prompt(self, caller: Principal, prompt: FirstPrompt) -> None:
        team, agent = self._team, self._peer(prompt.agent)
        is_launching = team.now - agent.enrolled_at < limits.JOIN_SECONDS * 1000 and team.health(agent.id).cause
        if not (is_launching and agent.parent and agent.owner == caller.owner):
            raise CotalError(f"{agent.name} is not being launched: add a task for it instead.", "permission-denied")
        number, text = self._store.last_number + 1, prompt.text[: limits.TASK_BYTES]
        task = TaskRecord(number=number, requester=agent.parent, text=text, created=team.now, since=team.now)
        task.target, task.prompt = agent.id, True
        self._board.add(task)

    def _record(
        self, caller: Principal, requester: Principal, plan: Plan, new: NewTask, number: int, first: int
    ) -> TaskRecord:
        if not new.text.strip():
            raise CotalError("A task needs a text: say what is to be done.")
        if len(new.after) > limits.PLAN_TASKS or abs(new.priority) > limits.TASK_PRIORITY:
            raise CotalError(
                f"A task comes after at most {limits.PLAN_TASKS} others, "
                f"and its priority is from -{limits.TASK_PRIORITY} to {limits.TASK_PRIORITY}."
            )
        after = (self._earlier(requester, id, first, len(plan.tasks)) for id in new.after)
        return TaskRecord(
            number=number,
            requester=requester.id,
            text=_checked(new.text),
            created=self._team.now,
            since=self._team.now,
            target=new.to if new.to in (None, caller.id) else self._target(requester, new.to),
            after=tuple(dict.fromkeys(after)),
            priority=new.priority,
            batch=plan.batch,
            key=plan.key and plan.key[: limits.PATH_CHARS],
            hops=bounded_hops(plan.hops),
        )

    def _earlier(self, requester: Principal, id: str, first: int, count: int) -> int:
        if count > 1 and id.isascii() and id.isdigit():
            if len(id) > 6 or not 1 <= int(id) <= count:
                raise CotalError(f"The plan has no task {quote(id)}: its places are 1 to {count}.", "not-found")
            return first + int(id) - 1
        if (task := self.find(requester, id)).stage == "cancelled":
            raise CotalError(f"{task.id} was cancelled, so nothing can come after it.", "failed-precondition")
        return task.number

    def _peer(self, name: str) -> Principal:
        peer = self._team.by_id.get(name) or self._team.by_name.get(name_key(name))
        if peer and not peer.retired:
            return peer
        peers = [peer for peer in self._team.by_name.values() if peer.has_mailbox]
        hint = did_you_mean(name, [peer.name for peer in peers]) or " See the roster."
        hint = f" It is a role: write @{name}." if any(peer.role == name for peer in peers) else hint
        raise CotalError(f"No peer is named {quote(name)}.{hint}", "not-found")

    def _target(self, caller: Principal, to: str) -> str:
        if not to.startswith("@"):
            peer = self._peer(to)
            if not peer.has_mailbox and peer.id not in (caller.id, caller.held_by):
                raise CotalError(f"{peer.name} is part of the mesh, and takes no tasks: name an agent.", "not-found")
            return peer.id
        roles = [peer.role for peer in self._team.by_id.values() if peer.role]
        if check_role(to[1:]) not in roles:
            hint = did_you_mean(to[1:], roles) or " Start an agent with that role first."
            raise CotalError(f"Nobody has the role {quote(to[1:])}.{hint}", "not-found")
        return to

    # Changing

    def change(self, caller: Principal, change: TaskChange) -> TaskRecord:
        board, verb, text = self._board, change.verb, _checked(change.text)
        task = self.find(caller, change.id) if change.id else self._in_hand(caller, verb)
        untaken = task.stage == "sent" and task.target in self._team.addresses(caller.id)
        works = task.worker == caller.id or untaken or (task.target == caller.id and task.stage == "ready")
        decides = caller.id in (task.requester, task.added_by) or is_operator(caller)
        if not (decides or (works and verb in ("done", "block"))):
            holder, requester = self._team.name(task.worker or task.target or ""), self._team.name(task.requester)
            whose = f"is with {holder}" if task.worker and not works else f"is {task.state}"
            raise CotalError(f"{task.id} {whose}: only {requester} or the operator may do that.", "permission-denied")
        if not task.is_open and not (task.stage == "answered" and works and verb == "done"):
            raise CotalError(f"{task.id} is {task.state} already: add a new task for more.", "failed-precondition")
        if not text.strip() and (verb == "block" or (verb == "done" and not decides)):
            raise CotalError(f"Give {task.id} a text: {'its result' if verb == 'done' else 'what it is blocked on'}.")
        by = f"by {caller.name}" + (f": {text[:300]}" if text else "")
        if verb == "reassign":
            if not change.to:
                raise CotalError(f"Say who is to do {task.id}: a name or @role.")
            board.reassign(task, self._target(caller, change.to), f"it was reassigned {by}")
        elif verb == "cancel":
            board.cancel(task, f"it was cancelled {by}")
        elif works:
            task.hops = bounded_hops(change.hops)
            board.report(task, caller.id, text, change.work, done=verb == "done")
            return task
        else:
            board.overrule(task, text, f"it was {'closed' if verb == 'done' else 'put on hold'} {by}", verb == "done")
        if caller.id != task.requester and verb != "reassign":
            board.letters.notice(task, f'{task.id} ("{title(task, 60)}") is {task.state}, {by}')
        return task

    def _in_hand(self, caller: Principal, verb: str) -> TaskRecord:
        held = [task for task in self._store.held_by(caller.id) if verb in ("done", "block")]
        read = [task for task in held if task.stage != "sent"]
        active = [task for task in read if task.stage in ("active", "replied")]
        # A launch's prompt lasts through the tasks that come after it.
        found = [task for task in active if not task.prompt] or active or read or held
        if len(found) == 1:
            return found[0]
        listed = "; ".join(f'{task.id} ("{for_model(title(task, 40))}")' for task in found[:10])
        raise CotalError(f"Give the task's id{f', one of {listed}' if found else ': you have none in hand'}.")

    # Reading

    def _may_see(self, caller: Principal, task: TaskRecord) -> bool:
        if is_operator(caller) or caller.id in (task.requester, task.worker, task.added_by):
            return True
        return task.worker is None and task.target in self._team.addresses(caller.id)

    def find(self, caller: Principal, id: str) -> TaskRecord:
        """Finds a task that the caller has a part in, or whose result it was given. Others get the same refusal."""
        if task := self._store.find(id):
            followers = self._store.followers.get(task.number, ())
            given = not task.is_open and any(later.worker == caller.id for later in followers)
            if given or self._may_see(caller, task):
                return task
        whose = "" if is_operator(caller) else " that you asked for or were given"
        raise CotalError(f"There is no task {quote(id)}{whose}: list the tasks to find its id.", "not-found")

    def page(self, caller: Principal, query: TaskQuery) -> Tasks:
        """Returns a page of the board."""
        start = int(query.start[1:13]) if query.start and query.start[1:].isdecimal() else 0
        limit, tasks = max(1, min(query.limit, TaskQuery().limit)), self._store.by_number
        wanted = (tasks[number] for number in sorted(tasks) if number >= start)
        seen = (task for task in wanted if (query.closed or task.is_open) and self._may_see(caller, task))
        found, room = list[Task](), limits.MESSAGE_BYTES
        for task in seen:
            if len(found) == limit or room <= 0:
                return Tasks(tasks=tuple(found), more=task.id, left=1 + sum(1 for _ in seen))
            found.append(self.row(task))
            room -= len(msgspec.json.encode(found[-1]))
        return Tasks(tasks=tuple(found))

    def row(self, task: TaskRecord) -> Task:
        assignee = task.worker or task.target
        return Task(
            id=task.id,
            title=for_terminal(title(task)),
            state=task.state,
            assignee=assignee and self._team.name(assignee),
            requester=self._team.name(task.requester),
            after=tuple(f"T{number}" for number in task.after),
            priority=task.priority,
            created=task.created,
            since=task.since,
            move=self._guard.move(task),
            work=task.work,
        )

    def details(self, caller: Principal, task: TaskRecord) -> Task:
        readable = caller.id == task.worker or self._board.letters.may_read_result(task, caller.id)
        result = task.cause if task.stage == "cancelled" else task.result if readable else None
        return msgspec.structs.replace(self.row(task), text=task.text, result=result, attempts=task.earlier)

    def handover(self, caller: Principal, id: str) -> Handover:
        if (task := self.find(caller, id)).target != caller.id:
            raise CotalError(f"{task.id} has been given to another.", "not-found")
        return Handover(
            state=task.state,
            workers=tuple(earlier.worker for earlier in self._store.before(task) if earlier.worker),
            next=tuple(later.target for later in self._store.followers.get(task.number, ()) if later.target),
        )

    def agenda(self, caller: Principal) -> Agenda:
        store = self._store
        held = store.held_by(caller.id)
        read = [task for task in held if task.stage != "sent" or task.prompt]
        current = max(read, key=lambda task: (task.stage != "blocked", task.began), default=None)
        assigned = [*held, *store.ready.get(caller.id, ())]
        requested = sorted(store.requested.get(caller.id, ()), key=lambda task: task.number)
        return Agenda(
            owed=tuple(map(self._owed, held[-_AGENDA_OWED:])),
            current=self.details(caller, current) if current else None,
            background=self._board.letters.background(current) if current else "",
            assigned=tuple(map(self.row, itertools.islice(assigned, _AGENDA_ROWS))),
            requested=tuple(map(self.row, requested[:_AGENDA_ROWS])),
            left_out=max(len(assigned) - _AGENDA_ROWS, 0) + max(len(requested) - _AGENDA_ROWS, 0),
        )

    def _owed(self, task: TaskRecord) -> Owed:
        message = OpenMessage(
            id=task.message or task.id,
            sender=self._team.by_id[task.requester].sender,
            gist=for_model(title(task, 60)),
            context_id=(task.origin and task.origin.context) or task.request,
            request=True,
            shown=task.stage != "sent",
        )
        unread_prompt = task.prompt and task.stage == "sent"
        return Owed(task=task.id, message=message, last_reply=task.last_reply, unread_prompt=unread_prompt)


def _checked(text: str) -> str:
    if (size := len(msgspec.json.encode(text))) > limits.TASK_BYTES:
        raise CotalError(
            f"The text is {size:,} bytes encoded and the limit is {limits.TASK_BYTES // 1024} KiB: "
            "put it in a file, and give the file's path.",
            "resource-exhausted",
        )
    return text
