"""The board of tasks, as the registry serves it.

A task is as private as the DMs that it stands for: its requester, its assignee and the operator see it.
"""

from typing import Literal

from cotal.wire.answers import OpenMessage
from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.durations import time_since
from cotal.wire.messages import Message, Work

# waiting: for the tasks that it comes after.   ready: no worker has read it yet.   blocked: it needs its requester.
TaskState = Literal["waiting", "ready", "active", "blocked", "done", "cancelled"]
Party = Literal["worker", "requester", "peer", "operator", "task"]

WATCH_SECONDS = 20


class Move(Contract, frozen=True, kw_only=True):
    """Who has to act next on an open task."""

    party: Party
    who: str  # a name, @role or a task's id
    since: int  # epoch milliseconds
    why: str | None = None  # such as "ended its turn without answering"


class Task(Contract, frozen=True, kw_only=True, omit_defaults=False):
    id: str  # such as T12
    title: str
    state: TaskState
    assignee: str | None  # a name, or @role until a holder has taken it
    requester: str  # a name
    after: tuple[str, ...] = ()
    priority: int = 0  # the highest goes first
    created: int = 0
    since: int = 0  # when it reached this state
    move: Move | None = None  # None once it is done or cancelled
    work: Work | None = None  # where its worker's changes are
    # The rest is given only for single tasks, and not in lists.
    text: str | None = None
    result: str | None = None  # or, while it is blocked, its worker's question or closing words
    attempts: tuple[str, ...] = ()  # what is known of the earlier ones

    @property
    def is_open(self) -> bool:
        return self.state not in ("done", "cancelled")


class NewTask(Contract, frozen=True, kw_only=True):
    text: str
    to: str | None = None  # a name, an id or @role. Without one it waits to be assigned
    after: tuple[str, ...] = ()  # tasks' ids, or places in the same plan: "1" is its first task
    priority: int = 0


class Plan(Contract, frozen=True, kw_only=True):
    """Tasks that are added together, or not at all."""

    tasks: tuple[NewTask, ...]
    batch: bool = False  # their results wake the requester only once the last such task has ended
    key: str | None = None  # a repeat under this key gives the same tasks, whatever has become of them
    hops: int = 0  # for loop control
    requester: str | None = None  # in whose name it asks; only an owner or a manager may say


class FirstPrompt(Contract, frozen=True, kw_only=True):
    """The text that an agent is being launched with. It becomes a task of the agent's parent, and no mail is sent."""

    agent: str  # an id
    text: str


class Tasks(Contract, frozen=True):
    tasks: tuple[Task, ...] = ()  # oldest first
    revision: int = 0
    more: str | None = None  # the `start` of the next page
    left: int = 0  # how many follow this page


class TaskQuery(Contract, frozen=True, kw_only=True):
    closed: bool = False  # also those that are done or cancelled
    start: str | None = None
    limit: int = 2_000
    seen: int | None = None  # a `revision`: the answer then waits for a change, or for WATCH_SECONDS


class TaskRef(Contract, frozen=True, kw_only=True):
    id: str
    wait: bool = False  # until it is done, cancelled or blocked, or for WATCH_SECONDS


class TaskChange(Contract, frozen=True, kw_only=True):
    """A change to a task. Its worker may close or block it, and its requester and the operator may do anything."""

    verb: Literal["done", "block", "reassign", "cancel"]
    id: str | None = None  # by default, the one that the caller is working on
    text: str = ""  # the result, what it is blocked on, or the reason
    to: str | None = None  # for reassign
    work: Work | None = None
    hops: int = 0


class Owed(Contract, frozen=True, kw_only=True):
    """A task that the caller has been sent, and has not closed."""

    task: str
    message: OpenMessage  # the request that brought it
    last_reply: str | None = None  # the id of the caller's last DM about it
    unread_prompt: bool = False  # it is the caller's first prompt, and no connector has yet vouched for it


class Agenda(Contract, frozen=True, kw_only=True):
    """What an agent must know again after it has lost its context."""

    owed: tuple[Owed, ...] = ()  # oldest first
    current: Task | None = None  # with its text
    background: str = ""  # the results and earlier attempts that came with it
    assigned: tuple[Task, ...] = ()
    requested: tuple[Task, ...] = ()
    left_out: int = 0


class Handover(Contract, frozen=True, kw_only=True):
    """What a manager needs in order to do a task of its own, such as a landing."""

    state: TaskState
    workers: tuple[str, ...] = ()  # the ids of those who did the tasks that it comes after
    next: tuple[str, ...] = ()  # whom the tasks that come after it are for, as ids or @role


class AwaitedReply(Contract, frozen=True):
    id: str  # of the caller's own request
    to: str  # the id or @role that it went to
    seconds: float = 0


class Reply(Contract, frozen=True):
    message: Message | None = None  # the answer, or the registry's notice that none is coming


# Managers and runs may call these too. One without a mailbox learns how its task ended from SHOW_TASK, with `wait`.
ADD_TASKS = Command("registry", "add-tasks", Plan, Tasks, "peer", timeout=50)
ADD_PROMPT = Command("registry", "add-prompt", FirstPrompt, Nothing, "launcher")
LIST_TASKS = Command("registry", "tasks", TaskQuery, Tasks, "peer", "read", timeout=WATCH_SECONDS + 15)
SHOW_TASK = Command("registry", "task", TaskRef, Task, "peer", "read", timeout=WATCH_SECONDS + 15)
CHANGE_TASK = Command("registry", "change-task", TaskChange, Task, "peer")
# With `wait`, it answers once the task is active or closed.
HANDOVER = Command("registry", "task-handover", TaskRef, Handover, "launcher", "read", timeout=WATCH_SECONDS + 15)
AGENDA = Command("registry", "agenda", Nothing, Agenda, "peer", "read", timeout=3)
AWAIT_REPLY = Command("registry", "await-reply", AwaitedReply, Reply, "peer", "read")


def whose_move(task: Task, now: int) -> str:
    """Says whose move a task is, such as "bob's move for 2m (blocked on approval or input)"."""
    if (move := task.move) is None:
        return ""
    who = f"behind {move.who}" if move.party == "task" else f"{move.who}'s move"
    return f"{who} for {time_since(move.since, now)}" + (f" ({move.why})" if move.why else "")
