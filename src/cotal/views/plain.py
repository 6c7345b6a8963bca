"""The read model's changes as events: a line each for a person or a log, or a JSON record each for a program."""

import time
from collections.abc import Callable

import msgspec

from cotal.views.model import Listener
from cotal.views.needs import Need
from cotal.views.rows import MeshStatus, Post, PostReceipt, Row, RunView, TaskView, Teammate, line, short
from cotal.wire.durations import now_ms
from cotal.wire.run_text import run_state


def cut_note(post: Post) -> str:
    return f"… {post.cut:,} more characters: see `cotal history`"


def describe(before: Row | None, after: Row | None) -> tuple[str, str] | None:
    """Gives the kind of event and its words, or None for a change that is no news."""
    was, now = _words(before), _words(after)
    match before, after:
        case Teammate(name=name), None:
            return "left", f"{name} left"
        case TaskView(key=key), None:
            return "closed", f"{key} is closed"
        case Need(kind=kind, who=who), None:
            return "settled", f"settled: {who} ({kind})"
        case None, PostReceipt(receipt=receipt) if receipt.state == "stored":
            return None
    return now if now != was else None


def _words(row: Row | None) -> tuple[str, str] | None:
    match row:
        case MeshStatus(stale=str(why)):
            return "mesh", f"stale: {why}"
        case MeshStatus():
            return "mesh", f"watching {row.space} as {row.me}{'' if row.acts else ' (read-only)'}"
        case Teammate():
            about = ", ".join(filter(None, (row.role, row.host, row.model)))
            doing = f": {row.activity}" if row.activity else ""
            return (
                "status",
                f"{row.name}{f' ({about})' if about else ''} is {row.status}{', paused' * row.paused}{doing}",
            )
        case Post():
            text = f"{row.text}\n{cut_note(row)}" if row.cut else row.text
            return "message", f"{row.sender} → {row.to}: " + " ⏎ ".join(text.splitlines())
        case Need():
            return "need", f"NEEDS YOU ({row.kind}) {row.who}: {row.what}"
        case PostReceipt(receipt=receipt):
            return "receipt", f"receipt {row.sender} → {receipt.to}: {receipt.state} (id {line(receipt.id)})"
        case RunView(run=run):
            failure = f": {line(str(run.failure))}" if run.failure else ""
            return "run", f"{short(run.run_id)} ({line(run.file)}) is {run_state(run)}{failure}"
        case TaskView(task=task):
            move = f", and waits for {task.move.who}" if task.move else ""
            return "task", line(f"{task.id} is {task.state}{move}: {task.title}")
    return None


def printer(write: Callable[[str], None], *, as_json: bool) -> Listener:
    def on_change(table: str, before: Row | None, after: Row | None) -> None:
        if (event := describe(before, after)) is None:
            return
        (kind, words), when = event, after.ts if isinstance(after, Post) else now_ms()
        if as_json:
            record = {"event": kind, "ts": when, **msgspec.to_builtins(after or before)}
            write(msgspec.json.encode(record).decode())
        else:
            write(f"{time.strftime('%H:%M:%S', time.localtime(when / 1000))} {words}")

    return on_change
