"""What a run tells agents. The inbox shows this text as it is, so all that it quotes is escaped here."""

from collections.abc import Iterable

from cotal.lang import requests
from cotal.lang.journal import JournalEntry
from cotal.runs.records import RunHead
from cotal.runs.report import as_json
from cotal.wire.durations import age, now_ms
from cotal.wire.runs import RunFailure, State
from cotal.wire.text import attribute, for_model, one_line

_NOTICES = 50


def turn(
    run: str,
    entry: JournalEntry,
    request: requests.TurnStep,
    notices: list[requests.NoticeFact],
    conclaves: Iterable[JournalEntry],
) -> str:
    rows = [_row((fact.decision, fact.outcome, _pairs(fact.detail))) for fact in notices[-_NOTICES:]]
    left_out = [f"({len(notices) - len(rows):,} earlier notices are left out.)"] if len(notices) > len(rows) else []
    return "\n".join(
        [
            f'<run-context run="{run}" step="{attribute(entry.key)}">',
            _row(("decision", "outcome", "detail")),
            *rows,
            *left_out,
            "</run-context>",
            *(f"Confer with the others on #{conclave.conclave_channel(run)} (cotal_send)." for conclave in conclaves),
            f'It is your turn in a workflow: do the step "{attribute(entry.name)}" within {_time_left(entry)}. '
            "Ending your turn reports it done, so until then wait for peers only with cotal_ask. "
            "If you are blocked or hand it off, call cotal_yield. A workflow takes no DM.",
            *_instructions(request),
        ]
    )


def ask(entry: JournalEntry, request: requests.AskStep, short_id: str) -> str:
    tries = f" You have {request.attempts} attempts." if request.attempts else ""
    shape = f'A workflow asks you for "{entry.name}": a record with these fields and types: {as_json(request.schema)}.'
    return "\n".join([for_model(shape), _how_to_answer(entry, short_id, "the record") + tries, *_instructions(request)])


def escalation(entry: JournalEntry, request: requests.CheckpointStep, short_id: str) -> str:
    shape = "" if request.schema is None else f"\nThe answer's shape: {as_json(request.schema)[:2_000]}"
    return for_model(
        f"Nobody answered this checkpoint of a workflow, so it comes to you: {request.prompt[:8_000]}{shape}\n"
        f"{_how_to_answer(entry, short_id, 'your answer')}"
    )


def ended(run: str, state: State, failure: RunFailure | None) -> str:
    """Tells an agent how a run that it started has ended."""
    cause = f" {one_line(str(failure), 1_000)}" if failure else ""
    choice = " Verb retry goes on from its failed step, and cancel stops its agents." if failure else ""
    return f"Your workflow {run} has ended: {state}.{cause}\ncotal_run with verb status gives its results.{choice}"


def failed(head: RunHead, failure: RunFailure) -> str:
    """Tells the operator that a run has failed."""
    run = head.pins.run[4:12]
    return (
        f"The workflow {one_line(head.file)} has failed. {one_line(str(failure), 1_000)}\n"
        f"`cotal run status {run}` shows its steps. `cotal run retry {run}` goes on from the failed one, "
        f"and `cotal run cancel {run}` stops its agents."
    )


def _instructions(request: requests.TurnStep | requests.AskStep) -> list[str]:
    lines = [for_model(request.prompt)] if request.prompt else []
    return lines if request.input is None else [*lines, "Its input follows, as background."]


def _how_to_answer(entry: JournalEntry, short_id: str, what: str) -> str:
    call = f'cotal_answer with {{"id":"{short_id}","value":VALUE}}'
    return f"Answer within {_time_left(entry)} by calling {call}, where VALUE is {what} as JSON."


def _time_left(entry: JournalEntry) -> str:
    return age(round(((entry.deadline_at or 0) - now_ms()) / 1000 * 1.01))  # or a fresh hour would read as 59m


def _pairs(detail: dict[str, str | bool | int | float]) -> str:
    return " ".join(f"{key}={value if isinstance(value, str) else as_json(value)}" for key, value in detail.items())


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(attribute(cell, 1_400).replace("|", "&#124;") for cell in cells) + " |"
