"""Takes a failed run's journal back to just before one step, so that a replay performs that step afresh.

A stored run records only the step and the time, and `rewind` is applied whenever it is read. So what `rewind` does is
part of the stored format.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from cotal.lang import requests
from cotal.lang.journal import JournalEntry

Entries = Mapping[str, JournalEntry]


def failed_step(entries: Entries, message: str) -> str | None:
    """Finds the innermost step whose error ended the run with `message`. None says that the program itself failed."""
    top = [entry for entry in entries.values() if not entry.scope]
    # A `catch` may have taken further steps before it threw the error on, or have thrown another in its place.
    found = _last_with(top, message) or next((entry for entry in top[-1:] if entry.error), None)
    while found and isinstance(found.request, requests.Scope):
        inside = [entry for entry in entries.values() if _parent(entry.key) == found.key]
        if not (inner := _last_with(inside, found.error.message if found.error else message)):
            # A branch's own `throw` is no step's fault, and its steps must not be done twice unasked.
            return found.key if not inside or (found.error and found.error.code == "L4023") else None
        found = inner
    return found.key if found else None


def _last_with(steps: list[JournalEntry], message: str) -> JournalEntry | None:
    def gave_it(entry: JournalEntry) -> bool:
        if isinstance(entry.request, requests.CheckpointStep) and entry.result == {"status": "expired"}:
            return message == entry.unanswered().message
        return entry.error is not None and entry.error.message == message

    return next(filter(gave_it, reversed(steps)), None)


def rewind(entries: Entries, step: str | None, now: int) -> dict[str, JournalEntry]:
    """Drops the step and what came after it, and opens again the scopes around it.

    In other branches of those scopes, what had finished stays and what was cut short is dropped.
    """
    kept: dict[str, JournalEntry] = {}
    open_scopes = {""}
    last_error = next((entry.error for entry in reversed(list(entries.values())) if not entry.scope), None)
    passed: set[str] = set()  # the branches that have reached the step, or a scope around it
    for key, entry in entries.items():
        parent = _parent(key)
        if entry.scope in passed or (parent and parent not in kept):
            continue
        around = step is not None and step.startswith(f"{key}/")
        if around or key == step:
            passed.add(entry.scope)
        # Without a step, the program has been edited, and the scopes that its own code failed get another go.
        ended_run = (
            step is None and isinstance(entry.request, requests.Scope) and entry.error and entry.error == last_error
        )
        cut_short = parent in open_scopes and (entry.status in ("pending", "cancelled") or ended_run)
        if key == step or (cut_short and isinstance(entry.request, requests.Effect)):
            continue
        if around or cut_short:
            open_scopes.add(key)
            entry = _reopened(entry, now)
        kept[key] = entry
    return kept


def _reopened(scope: JournalEntry, now: int) -> JournalEntry:
    deadline = now + scope.request.deadline if isinstance(scope.request, requests.WaitUntilStep) else None
    return replace(scope, status="pending", result=None, error=None, cancel=None, ended_at=None, deadline_at=deadline)


def _parent(key: str) -> str:
    """Returns the key of the scope that a step is in, or "" at the top level."""
    return key.rpartition("/")[0].rpartition("/")[0]
