"""The tasks in memory, with the look-ups that keep a large board fast. It does no I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable

from cotal.features.tasks.states import TRANSITIONS, Event, TaskRecord

# A set that keeps its order.
TaskSet = dict[TaskRecord, None]

_ID = re.compile(r"[Tt]([1-9]\d{0,11})")
_ATTEMPT = re.compile(r"(T\d+)(?:\.\d+)?")


class TaskStore:
    def __init__(self, tasks: Iterable[TaskRecord] = (), last_number: int = 0) -> None:
        self.last_number = last_number
        self.by_number: dict[int, TaskRecord] = {}
        self.by_key: defaultdict[tuple[str, str], list[TaskRecord]] = defaultdict(list)
        self.under_way: TaskSet = {}  # open, and past `ready`
        self.ready: defaultdict[str, TaskSet] = defaultdict(dict)  # by target
        self.unassigned: defaultdict[str, TaskSet] = defaultdict(dict)  # ready ones, by requester
        self.requested: defaultdict[str, TaskSet] = defaultdict(dict)  # open ones, by requester
        self.followers: defaultdict[int, list[TaskRecord]] = defaultdict(list)  # those that come after each
        self.unsaved: TaskSet = {}  # in the order in which they have to be stored
        self.with_letters: TaskSet = {}
        self._by_origin: dict[tuple[str, str, str], TaskRecord] = {}
        for task in sorted(tasks, key=lambda task: task.number):
            self.insert(task)
        self.unsaved.clear()

    def insert(self, task: TaskRecord) -> None:
        self.by_number[task.number] = task
        self.last_number = max(self.last_number, task.number)
        for number in task.after:
            self.followers[number].append(task)
        if task.key:
            self.by_key[task.requester, task.key].append(task)
        if task.origin:
            self._by_origin[task.requester, task.origin.id, task.origin.to] = task
        if task.letters:
            self.with_letters[task] = None
        self._list(task)

    def remove(self, task: TaskRecord) -> None:
        """Forgets a task, which may still be open."""
        for listed in self._lists(task):
            del listed[task]
        del self.by_number[task.number]
        self.followers.pop(task.number, None)
        self.by_key.pop((task.requester, task.key or ""), None)
        self.unsaved.pop(task, None)
        self.with_letters.pop(task, None)
        if task.origin:
            del self._by_origin[task.requester, task.origin.id, task.origin.to]

    def advance(self, task: TaskRecord, event: Event, now: int) -> bool:
        """Applies an event, and returns whether the task's stage knows it."""
        if (stage := TRANSITIONS[task.stage].get(event)) is None:
            return False
        for listed in self._lists(task):
            del listed[task]
        task.stage, task.since = stage, now
        task.trouble, task.told_at, task.escalated, task.cause = None, None, False, None
        task.answer = task.answer if event == "send" else None
        self._list(task)
        return True

    def _list(self, task: TaskRecord) -> None:
        for listed in self._lists(task):
            listed[task] = None
        self.unsaved[task] = None

    def _lists(self, task: TaskRecord) -> list[TaskSet]:
        if not task.is_open:
            return []
        lists = [self.requested[task.requester]]
        if task.stage == "ready":
            lists.append(self.ready[task.target] if task.target else self.unassigned[task.requester])
        elif task.stage != "waiting":
            lists.append(self.under_way)
        return lists

    def find(self, id: str) -> TaskRecord | None:
        match = _ID.fullmatch(id.strip())
        return self.by_number.get(int(match[1])) if match else None

    def by_message(self, requester: str, id: str, *targets: str) -> TaskRecord | None:
        """Finds the task that a request brought, in this attempt or an earlier one."""
        for target in targets:
            if task := self._by_origin.get((requester, id, target)):
                return task
        task = self.find(match[1]) if (match := _ATTEMPT.fullmatch(id)) else None
        return task if task and task.requester == requester and task.attempt else None

    def before(self, task: TaskRecord) -> list[TaskRecord]:
        """Returns the tasks that it comes after, without those that ended long ago and are forgotten."""
        return [self.by_number[number] for number in task.after if number in self.by_number]

    def held_by(self, worker: str) -> list[TaskRecord]:
        """Returns the open tasks that have been sent to a worker, oldest first."""
        return sorted((task for task in self.under_way if task.worker == worker), key=lambda task: task.number)
