"""What each of the console's forms asks, and which of the controller's actions its buttons run."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from rich.text import Text

from cotal.features.approvals.contract import ChoiceQuestion
from cotal.features.tasks.contract import Task, whose_move
from cotal.views.console import styled
from cotal.views.console.dialogs import Field, Prompt
from cotal.views.controller import Controller
from cotal.views.diffs import DiffLine
from cotal.views.lookups import TreeView
from cotal.views.needs import Need
from cotal.views.rows import Post, line
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.text import for_terminal

_REASON = Field("Reason", hint="for denying; the agent is told", required=False)


def _workers(controller: Controller) -> list[str]:
    team = controller.model.team
    return [*(who.name for who in team), *(f"@{who.role}" for who in team if who.role)]


def message(controller: Controller, to: str) -> Prompt:
    known = [*_workers(controller), *(place.key for place in controller.model.channels)]
    fields = (Field("To", to, "a name, #channel or @role", known), Field("Text"))

    async def send(to: str, text: str) -> str:
        return await controller.send(to, text, mentions if to.strip() == channel else ())

    # Whoever writes from a channel's pane has its newest posts before them.
    channel = to if to.startswith("#") else None
    mentions = tuple(post.id for post in controller.model.posts if post.place == channel)[-25:]
    return Prompt(f"Message from {controller.model.connection.me}", {"Send": send}, fields, draft=f"to {to}")


def mail(controller: Controller, need: Need, posts: Sequence[Post]) -> Prompt:
    text = Text("\n\n").join(map(styled.words, posts)) if posts else Text(need.what)
    if len(posts) < len(need.mail):
        text.append("\nThis is not all of it: `cotal inbox` has the rest.", "italic dim")
    mark = {"Mark as read": lambda *_: controller.mark_read(need.mail)}
    if need.kind == "notice":
        return Prompt(f"From {need.who}", {**mark}, text=text, careful=True)
    reply = partial(controller.reply, need.who, mail=need.mail)
    return Prompt(f"From {need.who}", {"Reply": reply, **mark}, [Field("Reply")], text, f"reply {need.who}")


def checkpoint(controller: Controller, need: Need) -> Prompt:
    assert need.run and need.question
    run, step, schema = need.run, need.question.step, need.question.schema
    title, asks = " › ".join(filter(None, (need.who, need.branch))), Text(need.question.asks)
    approve = {"Approve": lambda *_: controller.approve(run, step)}
    if schema == "boolean":
        return Prompt(
            title, {**approve, "Reject": lambda: controller.approve(run, step, False)}, text=asks, careful=True
        )
    fields = [Field(line(field.name, 20), "", field.hint, field.choices, field.required) for field in need.fields]
    answer = {"Answer": lambda *texts: controller.answer(run, step, texts)}
    return Prompt(title, {**answer, **(approve if schema is None else {})}, fields, asks, need.key)


def request(controller: Controller, need: Need) -> Prompt:
    """Asks about a host's request, or an agent's to land."""
    approval, deny = need.approval, lambda *values: controller.decide(need.key, False, values[-1])
    title = f"{need.who}: {approval.tool if approval else 'a landing'}"
    text = styled.approval(approval) if approval else Text(f"{need.what}\nIts diff is under Changes.")
    if approval and approval.terminal_only:
        text.append(f"\nAttach (a) to answer it, because {approval.terminal_only}.", "italic")
        return Prompt(title, {}, text=text)
    if not (approval and approval.questions):
        allow = {"Allow": lambda _: controller.decide(need.key, True)}
        return Prompt(title, {"Deny": deny, **allow}, [_REASON], text, need.key, careful=True)
    questions = approval.questions

    def answer(*values: str) -> Awaitable[str]:
        return controller.decide(need.key, True, answers=tuple(map(_picked, questions, values)))

    fields = [
        Field(f"Answer {number}", hint="numbers, with commas" if question.multiple else "a number, or your words")
        for number, question in enumerate(questions, 1)
    ]
    return Prompt(
        title, {"Answer": answer, "Deny": lambda *_: controller.decide(need.key, False)}, fields, text, need.key
    )


def _picked(question: ChoiceQuestion, typed: str) -> tuple[str, ...]:
    """Reads the numbers of choices. Anything else is the person's own words."""
    labels = {str(number): choice.label for number, choice in enumerate(question.choices, 1)}
    numbers = typed.replace(",", " ").split()
    return tuple(labels[number] for number in numbers) if set(numbers) <= labels.keys() else (typed,)


def start(controller: Controller, personas: Sequence[str]) -> Prompt:
    async def launch(persona: str, name: str, host: str, worktree: str, task: str) -> str:
        if (answer := worktree.strip().lower()) not in ("", "y", "yes", "n", "no"):
            raise CotalError("Worktree takes yes or no.")
        return await controller.start(persona, task, name, answer.startswith("y"), host)

    fields = (
        Field("Persona", "", ", ".join(dict.fromkeys(["default", *personas])), personas, required=False),
        Field("Name", hint="by default, the one in its file", required=False),
        Field("Host", hint="optional, such as claude or codex", required=False),
        Field("Worktree", hint="yes, for one of its own", required=False),
        Field("Task", hint="optional", required=False),
    )
    return Prompt("Start an agent", {"Start": launch}, fields, draft="start")


def new_task(controller: Controller) -> Prompt:
    fields = (Field("For", "", "a name or @role", _workers(controller), required=False), Field("Text"))
    return Prompt("Add a task", {"Add": controller.add_task}, fields, draft="task")


def task(controller: Controller, task: Task) -> Prompt:
    standing = f"{task.requester} → {task.assignee or 'nobody yet'}, {task.state}. {whose_move(task, now_ms())}"
    parts = [
        Text(line(standing), "dim"),
        *(styled.markdown(for_terminal(text)) for text in (task.text, task.result) if text),
    ]
    title, text = line(f"{task.id}: {task.title}", 70), Text("\n\n").join(parts)
    if not task.is_open:
        return Prompt(title, {}, text=text)
    fields = (
        Field("For", "", "to reassign it", _workers(controller), required=False),
        Field("Words", hint="its result, or why it is cancelled", required=False),
    )
    buttons = {
        "Reassign": lambda to, _: controller.reassign_task(task.id, to),
        "Done": lambda _, words: controller.close_task(task.id, True, words),
        "Cancel it": lambda _, words: controller.close_task(task.id, False, words),
    }
    return Prompt(title, {**buttons}, fields, text, f"task {task.id}", careful=True)


def land(controller: Controller, tree: str, head: str, on_landed: Callable[[], object]) -> Prompt:
    async def act(squash: bool) -> str:
        outcome = await controller.land(tree, head, squash)
        on_landed()
        return outcome

    text = Text("Its commits land if they merge and pass the project's check. What is uncommitted is left out.")
    buttons = {"Land": partial(act, False), "Land as one commit": partial(act, True)}
    return Prompt(f"Land {tree.partition(' ')[2]}?", {**buttons}, text=text, careful=True)


def remove_tree(controller: Controller, tree: TreeView, on_removed: Callable[[], object]) -> Prompt:
    async def act() -> str:
        outcome = await controller.remove_tree(tree.key)
        on_removed()
        return outcome

    text = Text("The worktree and its branch go, unless they are in use or hold work that is nowhere else.")
    return Prompt(f"Remove {tree.name}?", {"Remove": act}, text=text, careful=True)


def comment(controller: Controller, agent: str, about: DiffLine) -> Prompt:
    where, send = f"{about.file}:{about.number}", partial(controller.comment, agent, about)
    title, draft = f"Comment on {where}, for {agent}", f"comment {agent} {where}"
    return Prompt(title, {"Send as a task": send}, [Field("Comment")], styled.diff_line(about, 0), draft)
