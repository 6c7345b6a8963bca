"""The board, for a model."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire.errors import CotalError
from cotal.wire.text import for_model, one_line

if TYPE_CHECKING:
    from cotal.features.tasks.contract import Task

_LISTED = 60


class TaskArguments(Arguments, frozen=True):
    verb: Literal["add", "list", "show", "done", "block", "reassign", "cancel"]
    text: str = ""
    id: str | None = None
    to: Annotated[str | None, "Name or @role"] = None
    after: tuple[str, ...] = ()
    priority: int = 0
    plan: Annotated[tuple[dict[str, Any], ...], "Many {text,to,after}; after:[1] is the first"] = ()
    wake: Literal["each", "batch"] | None = None


@tool("Tasks go to workers when ready; results come as mail, once for a plan. done: text is your result.", core=True)
async def task(call: Call, args: TaskArguments) -> str:
    from cotal.features.tasks.client import TaskBoard, task_line
    from cotal.features.tasks.contract import LIST_TASKS, TaskQuery

    board = TaskBoard(call.peer)
    if args.verb == "add":
        if args.plan and (args.text or args.after):
            raise CotalError("Nothing was added: give either `plan`, or one task's `text` and `after`.")
        shared = {"to": args.to, "priority": args.priority}
        plan = [shared | item for item in args.plan or [{"text": args.text, "after": args.after}]]
        batch = args.wake == "batch" if args.wake else len(plan) > 1
        return _added(await board.plan(plan, batch=batch), batch=batch, wakeable=call.peer.presence().wakeable)
    if args.verb == "list":
        page = await call.peer.call(LIST_TASKS, TaskQuery(limit=_LISTED))
        rest = [f"And {page.left:,} more."] if page.left else []
        return "\n".join([*(f"- {task_line(task)}" for task in page.tasks), *rest]) or "You have no open tasks."
    if args.verb == "show":
        return _shown(await board.show(args.id or ""))
    changed = await board.change(args.verb, args.id, args.text, args.to)
    if changed.requester == call.peer.name or args.verb not in ("done", "block"):
        return task_line(changed)
    return f"{changed.id} is {changed.state}, and {one_line(changed.requester)} gets your text: send no DM about it."


def _added(tasks: "list[Task]", *, batch: bool, wakeable: bool) -> str:
    lines = [f"Added {task.id}: {_next_step(task)}." for task in tasks]
    if not wakeable:
        return "\n".join([*lines, "Results come as mail."])
    when = "once, when all are done or one needs you" if batch else "by each result, or why none came"
    return "\n".join([*lines, f"You are woken {when}: do not poll."])


def _next_step(task: "Task") -> str:
    if task.assignee is None:
        return "nobody has it until you reassign it"
    if task.state == "waiting":
        return f"it goes to {one_line(task.assignee)} after {', '.join(task.after)}"
    if task.assignee.startswith("@"):
        return f"it goes to the first free holder of {task.assignee}"
    return f"it goes to {one_line(task.assignee)}"


def _shown(task: "Task") -> str:
    from cotal.features.tasks.client import quote_text, task_line

    lines = [task_line(task), quote_text(task, task.text or "", task.requester)]
    if task.result:
        lines += [
            "Result:" if task.state == "done" else "Last word:",
            quote_text(task, task.result, task.assignee or ""),
        ]
    return "\n".join([*lines, *(f"Earlier attempt: {for_model(attempt)}" for attempt in task.attempts)])


TOOLS = [task]
