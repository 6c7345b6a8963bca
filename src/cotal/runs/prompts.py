"""What a run tells agents. The inbox shows this text as it is, so all that it quotes is escaped here."""

from collections.abc import Iterable

from cotal.lang import requests
from cotal.lang.journal import JournalEntry
from cotal.runs.report import as_json
from cotal.wire.durations import age, now_ms
from cotal.wire.runs import RunFailure, State
from cotal.wire.text import attribute, for_model, one_line

_NOTICES = 50


def turn(run: str, entry: JournalEntry, notices: list[requests.NoticeFact], conclaves: Iterable[JournalEntry]) -> str:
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
        ]
    )


def ask(run: str, entry: JournalEntry, request: requests.AskStep) -> str:
    tries = f" You have {request.attempts} attempts." if request.attempts else ""
    return for_model(
        f'A workflow asks you for "{entry.name}": a record with these fields and types: {as_json(request.schema)}.\n'
        f"{_how_to_answer(run, entry, 'the record')}{tries}"
    )


def escalation(run: str, entry: JournalEntry, request: requests.CheckpointStep) -> str:
    shape = "" if request.schema is None else f"\nThe answer's shape: {as_json(request.schema)[:2_000]}"
    return for_model(
        f"Nobody answered this checkpoint of a workflow, so it comes to you: {request.prompt[:8_000]}{shape}\n"
        f"{_how_to_answer(run, entry, 'your answer')}"
    )


def ended(run: str, state: State, failure: RunFailure | None) -> str:
    cause = f" {one_line(str(failure), 1_000)}" if failure else ""
    return f"Your workflow {run} has ended: {state}.{cause}\ncotal_run with verb status gives its results."


def _how_to_answer(run: str, entry: JournalEntry, what: str) -> str:
    args = f'{{"runId":"{run}","stepKey":{as_json(entry.key)},"value":VALUE}}'
    call = f'{{"endpoint":"manager","command":"run-answer","args":{args}}}'
    return f"Answer within {_time_left(entry)} by calling cotal_invoke with {call}, where VALUE is {what} as JSON."


def _time_left(entry: JournalEntry) -> str:
    return age(round(((entry.deadline_at or 0) - now_ms()) / 1000 * 1.01))  # or a fresh hour would read as 59m


def _pairs(detail: dict[str, str | bool | int | float]) -> str:
    return " ".join(f"{key}={value if isinstance(value, str) else as_json(value)}" for key, value in detail.items())


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(attribute(cell, 1_400).replace("|", "&#124;") for cell in cells) + " |"
