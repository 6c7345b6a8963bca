"""A run in words, the same for a model and for a person."""

import re
from collections.abc import Callable, Iterator

import msgspec

from cotal.wire.durations import time_since, time_until
from cotal.wire.runs import RunQuestion, RunRow, RunStatus, StepRow
from cotal.wire.text import one_line, plural

_MARKS = {"pending": "…", "ok": "✓", "failed": "✗", "cancelled": "-", "expired": "✗"}
_STEP_KEY = re.compile(
    r"(?:^The step |(?<!\S))(?:/\w+(?::[\w-]+)?#\d+/b:[^/#:]*)*/(?P<kind>\w+)(?::(?P<name>[\w-]+))?#\d+"
)


def run_state(run: RunRow) -> str:
    return f"{run.state}, {plural(run.open_questions, 'open question')}" if run.open_questions else run.state


def run_line(run: RunRow, now: int) -> str:
    started = f"started by {one_line(run.starter)} {time_since(run.started_at, now)} ago"
    failure = f" {one_line(str(run.failure), 1_000)}" if run.failure else ""
    return f"{run.run_id} {run_state(run)}: {one_line(run.file)}, {started}, {plural(run.steps, 'step')}.{failure}"


def step_outcome(step: StepRow) -> str:
    """Gives a step's status, or "expired" for a checkpoint that nobody answered, which its journal counts as ok."""
    return "expired" if (step.effect, step.summary) == ("checkpoint", "expired") else step.status


def branch_of(step: str) -> str:
    """Names the branches that a step's key lies in, from the outermost."""
    return " › ".join(part.removeprefix("b:") for part in step.split("/") if part.startswith("b:"))


def without_step_keys(message: str) -> str:
    """Names each step in a failure's message as its program does, such as: the checkpoint "ship" (eu)."""

    def in_words(key: re.Match[str]) -> str:
        name, branch = f' "{key["name"]}"' if key["name"] else "", branch_of(key[0])
        return f"{'the' if key.start() else 'The'} {key['kind']}{name}{branch and f' ({branch})'}"

    return _STEP_KEY.sub(in_words, message)


def step_line(step: StepRow, label: str) -> str:
    outcome, said = step_outcome(step), one_line(str(step.error or step.summary), 1_100)
    return f"{_MARKS[outcome]} {one_line(label, 300)} {outcome}{f': {said}' if said not in ('', outcome) else ''}"


def step_tree(steps: tuple[StepRow, ...]) -> Iterator[str]:
    """Draws the steps as a tree: each scope is followed by its branches, and each branch by its steps."""
    rows = {step.step: step for step in steps}
    under: dict[str, dict[str, None]] = {}
    for key in rows:
        while key:
            parent = key.rpartition("/")[0]
            under.setdefault(parent, {})[key] = None
            key = parent

    def draw(parent: str, indent: str) -> Iterator[str]:
        for key in under.get(parent, ()):
            label = key.rpartition("/")[2]
            yield indent + (step_line(rows[key], label) if key in rows else one_line(label.removeprefix("b:"), 300))
            yield from draw(key, indent + "  ")

    return draw("", "")


def question_lines(question: RunQuestion, now: int) -> Iterator[str]:
    to = f", for {one_line(question.addressee)}" if question.addressee else ""
    yield f"Open: {one_line(question.step, 20_000)}{to}, expires in {time_until(question.deadline_at, now)}"
    yield from (f"  > {one_line(line, 4_000)}" for line in question.asks.splitlines())
    if question.schema is not None:
        yield f"  Answer's shape: {one_line(msgspec.json.encode(question.schema).decode(), 2_000)}"


def status_text(status: RunStatus, now: int, how_to_answer: Callable[[RunQuestion], str] | None = None) -> str:
    lines = [run_line(status.run, now)]
    if hidden := status.run.steps - len(status.steps):
        lines.append(f"({plural(hidden, 'earlier step')} not shown)")
    lines += step_tree(status.steps)
    last = status.steps[-1] if status.steps else None
    if last and last.output and status.run.state == "failed":
        lines += (f"  > {one_line(line, 300)}" for line in last.output.splitlines())
    lines += (f"log: {one_line(line, 2_000)}" for line in status.log)
    for question in status.questions:
        lines += question_lines(question, now)
        lines += [f"  {how_to_answer(question)}"] if how_to_answer else []
    if unlisted := status.run.open_questions - len(status.questions):
        lines.append(f"({plural(unlisted, 'more open question')} not shown)")
    return "\n".join(lines)
