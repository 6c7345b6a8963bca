"""A run's journal as the rows that its commands answer with."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from cotal.lang import requests
from cotal.lang.errors import ProgramFailure
from cotal.lang.journal import JournalEntry, Logged
from cotal.runs.records import RunHead
from cotal.system.quoting import shell_join
from cotal.wire.run_text import without_step_keys
from cotal.wire.runs import RunFailure, RunQuestion, RunRow, RunStatus, State, StepRow
from cotal.wire.text import one_line

_QUESTIONS = 50
_PROMPT_CHARS = 8_000
_VALUE_BYTES = 1_000
_SCHEMA_BYTES = 8_000


def agent_name(handle: str) -> str:
    return handle.rpartition("#")[0] or handle


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def log_line(logged: Logged) -> str:
    text = " ".join(value if isinstance(value, str) else as_json(value) for value in logged.values)
    return one_line(f"[{logged.scope}] {text}" if logged.scope else text, 2_000)


def run_failure(failure: ProgramFailure | None) -> RunFailure | None:
    if failure is None:
        return None
    return RunFailure(message=without_step_keys(failure.message), code=failure.code, line=failure.line)


def is_askable(entry: JournalEntry) -> bool:
    return isinstance(entry.request, requests.CheckpointStep | requests.AskStep)


def is_question(entry: JournalEntry) -> bool:
    return entry.status == "pending" and is_askable(entry)


def run_row(head: RunHead, state: State, steps: int, open_questions: int) -> RunRow:
    return RunRow(
        run_id=head.pins.run,
        state=state,
        file=head.file,
        starter=head.starter.name,
        started_at=head.pins.started_at,
        program_hash=head.pins.program_hash,
        epoch=head.epoch,
        steps=steps,
        open_questions=open_questions,
        ended_at=head.ended_at,
        failure=head.failure,
        retries=head.retries,
    )


def running_row(head: RunHead, entries: Mapping[str, JournalEntry]) -> RunRow:
    return run_row(head, "running", len(entries), sum(map(is_question, entries.values())))


def run_status(
    head: RunHead,
    state: State,
    revision: int,
    entries: Mapping[str, JournalEntry],
    log: Iterable[str],
    limit: int,
    trusted: bool,
    obstacles: Mapping[str, str],
) -> RunStatus:
    """Describes a run. Results and the log can quote channels, so only a `trusted` reader gets them."""
    questions = [entry for entry in entries.values() if is_question(entry)] if state == "running" else []
    keys: dict[str, None] = {}
    for key in list(entries)[-limit:]:
        parts = key.split("/")
        keys.update(dict.fromkeys("/".join(parts[:end]) for end in range(2, len(parts) + 1, 2)))
    return RunStatus(
        run=run_row(head, state, len(entries), len(questions)),
        revision=revision,
        steps=tuple(
            _step_row(entries[key], trusted, obstacles.get(key), ended=head.ended_at is not None) for key in keys
        ),
        questions=tuple(map(_question, questions[:_QUESTIONS])),
        log=tuple(log) if trusted else (),
    )


def _question(entry: JournalEntry) -> RunQuestion:
    request = entry.request
    assert isinstance(request, requests.CheckpointStep | requests.AskStep)
    if isinstance(request, requests.CheckpointStep):
        asks, on_expiry, to = request.prompt[:_PROMPT_CHARS], request.on_expiry, request.to if entry.attempt else None
    elif entry.hold:
        asks = f"{agent_name(request.agent)} was asked for {entry.name} before a restart. How did it end?"
        on_expiry, to = "fail", None
    else:
        asks, on_expiry, to = f"The record for {entry.name}.", "fail", agent_name(request.agent)
    schema = _small(request.schema, _SCHEMA_BYTES)
    return RunQuestion(
        step=entry.key, asks=asks, deadline_at=entry.deadline_at or 0, schema=schema, on_expiry=on_expiry, addressee=to
    )


def _step_row(entry: JournalEntry, trusted: bool, obstacle: str | None, *, ended: bool) -> StepRow:
    if ended and entry.status == "pending":
        entry = msgspec.structs.replace(entry, status="cancelled")
    answered = trusted and is_askable(entry)
    error = entry.error and msgspec.structs.replace(entry.error, message=entry.error.message[:_VALUE_BYTES])
    return StepRow(
        step=entry.key,
        effect=entry.kind,
        name=entry.name,
        status=entry.status,
        started_at=entry.started_at,
        ended_at=entry.ended_at,
        deadline_at=entry.deadline_at if entry.status == "pending" else None,
        summary=one_line(obstacle or _summary(entry)) if trusted else "",
        error=run_failure(error),
        output=entry.result["output"][-_VALUE_BYTES:] if trusted and entry.kind == "exec" and entry.result else None,
        answer=_small(entry.result, _VALUE_BYTES) if answered else None,
    )


def _small(value: Any, most: int) -> Any:
    text = as_json(value)
    return value if len(text) <= most else text[:most] + "…"


def _summary(entry: JournalEntry) -> str:
    match entry.request, entry.result:
        case requests.SpawnStep(), {"agent": agent}:
            return agent_name(agent)
        case requests.SpawnStep(), None if entry.external and entry.status == "pending":
            return f"{entry.external['name']} has not joined yet. {entry.external.get('blocked', '')}"
        case requests.TurnStep(agent=agent), {"status": status, **rest}:
            to = f" to {agent_name(entry.result['to']['agent'])}" if "to" in rest else ""
            note = f" ({rest['note']})" if "note" in rest else ""
            return f"{agent_name(agent)} {status}{to}{note}"
        case requests.TurnStep(agent=agent) | requests.AskStep(agent=agent) | requests.MonitorStep(agent=agent), None:
            return agent_name(agent)
        case requests.ExecStep(command=command), {"status": status}:
            return f"{shell_join(command)} {'timed out' if status is None else f'exited with {status}'}"
        case requests.ExecStep(command=command), None:
            return shell_join(command)
        case (requests.LandStep(), {"summary": summary}) | (requests.AddTaskStep(), {"task": summary}):
            return str(summary)
        case requests.CheckpointStep(), {"by": by, **rest}:
            return f"{by} answered {as_json(rest['value']) if 'value' in rest else ''}"
        case requests.CheckpointStep(), {"status": status}:
            return str(status)
        case requests.NotifyStep(fact=fact), _:
            return f"{fact.decision} {fact.outcome}"
        case requests.RaceStep(), {"index": index}:
            return f"won by {index}"
        case requests.WaitStep(), None if entry.status == "ok":
            return "timed out"
        case requests.WaitStep(event=event), None:
            return as_json(event)
        case requests.AskStep() | requests.WaitStep() | requests.WaitUntilStep(), result if result is not None:
            return as_json(result)
    return ""
