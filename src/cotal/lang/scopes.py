"""The scopes: steps that run branches of the program."""

import functools
from collections.abc import Callable
from typing import Any

from cotal.lang import limits, requests, rules
from cotal.lang.branch import Branch, Suspend
from cotal.lang.data import Exporter, ResultExporter, from_json, to_failure
from cotal.lang.effects import deliver, read_call
from cotal.lang.errors import Fault, Halt, ProgramFailure, Thrown, brief
from cotal.lang.journal import JournalEntry, Observation, Perform, StepOutcome, Withdraw
from cotal.lang.signatures import SCOPES
from cotal.lang.values import (
    UNDEFINED,
    Array,
    Builtin,
    Function,
    RecordValue,
    Routine,
    Value,
    expect,
    from_units,
    kind_of,
    to_string,
)

Body = Callable[[Branch], Routine[Value]]


class Fork:
    """The branches of one scope. It is over when all have ended, when one fails, or in a race when one ends."""

    def __init__(self, parent: Branch, entry: JournalEntry, bodies: dict[str, Body], clock: int | None = None) -> None:
        if len(parent.order) >= limits.SCOPE_DEPTH:
            raise Halt(
                "L4013", f"Scopes are nested more than {limits.SCOPE_DEPTH} deep: look for an endless recursion."
            )
        parent.meter.spend(40 + 20 * len(bodies))
        self.at = parent.clock if clock is None else clock
        self.results: dict[str, Any] = {}
        self.error: ProgramFailure | None = None
        self.over = not bodies
        self._parent = parent
        self._entry = entry
        self._running: dict[str, Branch] = {}
        for index, (key, body) in enumerate(bodies.items()):
            child = Branch(parent.scheduler, parent.ledger, f"{entry.key}/b:{key}", (*parent.order, index), self.at)
            child.once = isinstance(entry.request, requests.OnceStep)
            child.on_end = functools.partial(self._ended, key)
            child.stack.append(body(child))
            parent.scheduler.wake(child, child.clock)
            self._running[key] = child
        parent.children = list(self._running.values())

    def join(self) -> Routine[None]:
        if not self.over:
            yield Suspend(self._entry.deadline_at)
        self._stop()

    @property
    def losers(self) -> tuple[str, ...]:
        return tuple(self._running)

    def _ended(self, key: str, value: Value) -> None:
        child = self._running.pop(key)
        self.at = max(self.at, child.clock)
        if isinstance(value, Fault | Thrown):
            self.error = to_failure(value, child)
        else:
            try:
                self.results[key] = ResultExporter(child, f"The result of {child.path}", "L4000").copy(value)
            except Fault as fault:
                self.error = ProgramFailure(fault.code, str(fault), "scope-fault")
        if self.error or not self._running or isinstance(self._entry.request, requests.RaceStep):
            self.over = True
            self._stop()
            self._parent.scheduler.wake(self._parent, self.at)

    def _stop(self) -> None:
        self._parent.children = ()
        for child in self._running.values():
            self.at = max(self.at, child.clock)
            child.scheduler.cancel(child)


def _scope(
    branch: Branch, entry: JournalEntry, bodies: dict[str, Body], gather: Callable[[dict[str, Any]], Any]
) -> Routine[Value]:
    """Runs the branches unless the journal has the result, which `gather` makes from what they return."""
    if entry.status == "pending":
        fork = Fork(branch, entry, bodies)
        yield from fork.join()
        if isinstance(entry.request, requests.ConclaveStep):
            branch.ledger.outputs.append(Withdraw([branch.ledger.entries[entry.key]]))
        outcome = StepOutcome(fork.at, None if fork.error else gather(fork.results), fork.error)
        entry = branch.ledger.close(branch, entry.key, outcome, fork.losers)
    return from_json((yield from deliver(branch, entry)), exported=True)


def _calling(function: Value, user: str, *arguments: Value) -> Body:
    expect(function, Function, user)
    return lambda child: child.call(function, *arguments)


def _bodies(branches: Value, user: str) -> dict[str, Body]:
    if type(branches) is Array:
        return {str(index): _calling(body, f"{user}, for each branch,") for index, body in enumerate(branches)}
    fields = expect(branches, RecordValue, user).fields()
    return {rules.key_part(from_units(key)): _calling(body, f"{user}, for each branch,") for key, body in fields}


def _parallel(branch: Branch, given: dict[str, Any]) -> Routine[Value]:
    bodies = _bodies(given["branches"], "parallel")
    entry, _ = branch.ledger.open(branch, given.get("name", ""), requests.ParallelStep())
    if type(given["branches"]) is Array:
        return _scope(branch, entry, bodies, lambda results: [results[key] for key in bodies])
    return _scope(branch, entry, bodies, lambda results: {key: results[key] for key in bodies})


def _race(branch: Branch, given: dict[str, Any]) -> Routine[Value]:
    def winner(results: dict[str, Any]) -> dict[str, Any]:
        [(key, value)] = results.items()
        return {"index": key, "value": value}

    bodies = _bodies(given["branches"], "race")
    if not bodies:
        raise Fault("L4016", "A race without branches would never end: give it at least one.")
    entry, _ = branch.ledger.open(branch, given.get("name", ""), requests.RaceStep())
    return _scope(branch, entry, bodies, winner)


def _fan_out(branch: Branch, given: dict[str, Any]) -> Routine[Value]:
    bodies: dict[str, Body] = {}
    for index, item in enumerate(list(expect(given["items"], Array, "fanOut"))):
        branch.meter.spend(1)
        if "key" in given:
            key = to_string((yield from branch.call(given["key"], item)))
        elif type(item) is RecordValue and type(item.get("id")) is str:
            key = item["id"]
        else:
            raise Fault("L3021", "fanOut cannot tell its branches apart: give it `key`, or each item a string `id`.")
        if (key := rules.key_part(from_units(key))) in bodies:
            raise Fault("L3024", f"Two items of fanOut have the key {brief(key)}: make the keys differ.")
        bodies[key] = _calling(given["fn"], "fanOut", item, float(index))
    entry, _ = branch.ledger.open(branch, given["name"], requests.FanOutStep())
    return (yield from _scope(branch, entry, bodies, lambda results: [results[key] for key in bodies]))


def _once(branch: Branch, given: dict[str, Any]) -> Routine[Value]:
    bodies = {"in": _calling(given["fn"], "once")}
    entry, _ = branch.ledger.open(branch, given["name"], requests.OnceStep())
    return _scope(branch, entry, bodies, lambda results: results["in"])


def _conclave(branch: Branch, given: dict[str, Any]) -> Routine[Value]:
    ledger = branch.ledger
    expect(given["fn"], Function, "conclave")
    entry, new = ledger.open(
        branch, given["name"], requests.ConclaveStep(tuple(given["members"]), given.get("channel"))
    )
    if new:
        ledger.outputs.append(Perform(entry))
    if entry.status == "pending" and not entry.observation:
        opened = yield from ledger.outcome(branch, entry)
        assert opened
        if opened.error:
            ledger.outputs.append(Withdraw([ledger.entries[entry.key]]))
            entry = ledger.close(branch, entry.key, opened)
        else:
            entry = ledger.update(entry.key, observation=Observation(0, opened.at, opened.result))
    bodies = {}
    if entry.observation:
        branch.clock = max(branch.clock, entry.observation.at)
        bodies["in"] = _calling(given["fn"], "conclave", from_json(entry.observation.value))
    return (yield from _scope(branch, entry, bodies, lambda results: results["in"]))


def _wait_until(branch: Branch, given: dict[str, Any]) -> Routine[Value]:
    if not isinstance(given["probe"], Function):
        raise Fault("L3045", f"waitUntil takes a function as its probe, not {kind_of(given['probe'])}.")
    request = requests.WaitUntilStep(given["every"], given["deadline"])
    entry, _ = branch.ledger.open(branch, given["name"], request, request.deadline)
    while entry.status == "pending":
        entry = yield from _observe(branch, entry, request, given)
    return from_json((yield from deliver(branch, entry)))


def _observe(
    branch: Branch, entry: JournalEntry, request: requests.WaitUntilStep, given: dict[str, Any]
) -> Routine[JournalEntry]:
    def probe(child: Branch) -> Routine[Value]:
        child.ledger.check_ceiling()
        seen = yield from child.call(given["probe"])
        Exporter(child, "The probe's observation", "L4024").copy(seen)
        terminal = given.get("terminal", UNDEFINED)
        done = seen is not None if terminal is UNDEFINED else (yield from child.call(terminal, seen))
        if type(done) is not bool:
            raise Fault("L4024", f"terminal must return true or false, not {kind_of(done)}.")
        return child.array([seen, done])

    ledger, last = branch.ledger, entry.observation
    assert entry.deadline_at is not None
    number, due = (last.number + 1, last.at + request.every) if last else (0, branch.clock)
    fork = Fork(branch, entry, {str(number): probe}, due)
    yield from fork.join()
    if not fork.over:
        late = ProgramFailure("L4023", f"{entry.key} saw nothing terminal before its deadline.", "wait-until-deadline")
        return ledger.close(branch, entry.key, StepOutcome(entry.deadline_at, error=late), fork.losers)
    if fork.error:
        return ledger.close(branch, entry.key, StepOutcome(fork.at, error=fork.error))
    seen, done = fork.results[str(number)]
    if done:
        return ledger.close(branch, entry.key, StepOutcome(branch.scheduler.now, seen))
    return ledger.update(entry.key, observation=Observation(number, branch.scheduler.now, seen))


def _function(name: str, run: Callable[[Branch, dict[str, Any]], Routine[Value]]) -> Builtin:
    return Builtin(lambda branch, *arguments: run(branch, read_call(SCOPES[name], branch, arguments)))


SCOPE_FUNCTIONS = {
    "parallel": _function("parallel", _parallel),
    "race": _function("race", _race),
    "fanOut": _function("fanOut", _fan_out),
    "conclave": _function("conclave", _conclave),
    "once": _function("once", _once),
    "waitUntil": _function("waitUntil", _wait_until),
}
