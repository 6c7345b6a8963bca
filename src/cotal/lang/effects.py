"""The effects and events, as a program calls them."""

from typing import Any

from cotal.lang import requests, rules
from cotal.lang.branch import Branch, Suspend
from cotal.lang.data import Exporter, from_failure, from_json
from cotal.lang.errors import Fault, ProgramFailure, brief
from cotal.lang.journal import JournalEntry, Perform, StepOutcome
from cotal.lang.signatures import CONSTRUCTORS, EFFECTS, Signature
from cotal.lang.values import UNDEFINED, Builtin, RecordValue, Routine, Value, expect


def read_call(signature: Signature, branch: Branch, arguments: tuple[Value, ...]) -> dict[str, Any]:
    """Returns the arguments and options by name. Those with a rule are checked, frozen and turned into JSON."""
    padded = (*arguments, *[UNDEFINED] * (len(signature.parameters) + 1))
    given = dict(zip(signature.parameters, padded, strict=False))
    options = padded[len(signature.parameters)] if signature.options else UNDEFINED
    if options is not UNDEFINED:
        for key, value in expect(options, RecordValue, f"{signature.name}, for its options,").items():
            if key not in signature.options:
                raise Fault("L3011", f"{signature.name} has no option {brief(key)}: call it as {signature}.")
            given[key] = value
    for key, code in signature.required.items():
        if key not in given:
            raise Fault(code, f"{signature.name} needs the option {key}: call it as {signature}.")
    exporter = Exporter(branch, f"An argument of {signature.name}")
    for key, value in given.items():
        if rule := signature.parameters.get(key) or signature.options.get(key):
            given[key] = rule(exporter.copy(value))
    rules.check_together(signature.name, given)
    exporter.freeze()
    if type(options) is RecordValue and options.owner is branch:
        options.owner = None
    return given


def deliver(branch: Branch, entry: JournalEntry) -> Routine[Any]:
    """Moves the branch's clock to the end of a settled step, and returns its result or raises its error."""
    branch.clock = max(branch.clock, entry.ended_at or 0)
    yield Suspend(branch.clock)
    if entry.error:
        raise from_failure(entry.error)
    return entry.result


def _effect(signature: Signature) -> Builtin:
    def perform(branch: Branch, *arguments: Value) -> Routine[Value]:
        given = read_call(signature, branch, arguments)
        given |= given.pop("persona", {})
        name = given.pop("name", given.get("persona", ""))
        shape: Any = requests.Effect
        request = rules.shaped({"kind": signature.name, **given}, shape, f"An argument of {signature.name}")
        entry, new = branch.ledger.open(branch, name, request, _limit(request, branch.ledger.default_timeout))
        if new:
            branch.ledger.outputs.append(Perform(entry))
        while entry.status == "pending":
            entry = yield from _await(branch, entry)
        result = yield from deliver(branch, entry)
        return from_json(_answer(entry, request) if isinstance(request, requests.CheckpointStep) else result)

    return Builtin(perform)


def _limit(request: requests.Effect, default: int) -> int | None:
    match request:
        case (
            requests.TurnStep(deadline=limit)
            | requests.AskStep(deadline=limit)
            | requests.CheckpointStep(timeout=limit)
        ):
            return default if limit is None else limit
        case requests.SleepStep(duration=limit) | requests.WaitStep(timeout=limit):
            return limit
    return None


def _await(branch: Branch, entry: JournalEntry) -> Routine[JournalEntry]:
    ledger = branch.ledger
    if outcome := (yield from ledger.outcome(branch, entry)):
        return ledger.close(branch, entry.key, outcome)
    due = entry.deadline_at
    assert due is not None
    match entry.request:
        case requests.CheckpointStep(on_expiry="escalate") if not entry.attempt:
            deadline = branch.scheduler.now + due - entry.started_at
            entry = ledger.update(entry.key, attempt=1, deadline_at=deadline, external=None)
            ledger.outputs.append(Perform(entry))
            return entry
        case requests.CheckpointStep():
            return ledger.close(branch, entry.key, StepOutcome(due, {"status": "expired"}))
    return ledger.close(branch, entry.key, StepOutcome(due, error=_overdue(entry)))


def _overdue(entry: JournalEntry) -> ProgramFailure | None:
    if entry.hold:
        return ProgramFailure("L4027", f"Nobody said how {entry.key} ended before its hold expired.", "outcome-unknown")
    if isinstance(entry.request, requests.AskStep):
        return ProgramFailure("L4006", f"{entry.key} got no answer that fits before its deadline.", "ask-deadline")
    if isinstance(entry.request, requests.TurnStep):
        return ProgramFailure("L4003", f"{entry.key} did not end before its deadline.", "turn-deadline")
    return None


def _answer(entry: JournalEntry, request: requests.CheckpointStep) -> dict[str, Any]:
    if entry.result["status"] == "expired" and request.on_expiry == "fail":
        raise from_failure(entry.unanswered())
    return {**entry.result, "at": entry.ended_at}


def _constructor(signature: Signature) -> Builtin:
    def construct(branch: Branch, *arguments: Value) -> Value:
        given = read_call(signature, branch, arguments)
        branch.meter.spend(80 if "matches" in given else 8)
        return from_json({"channel": given["name"]} if "name" in given else {"event": signature.name, **given})

    return Builtin(construct)


EFFECT_FUNCTIONS = {name: _effect(signature) for name, signature in EFFECTS.items()} | {
    name: _constructor(signature) for name, signature in CONSTRUCTORS.items()
}
