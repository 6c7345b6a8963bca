"""Runs a program against scripted results on a virtual clock."""

from collections import Counter
from typing import Any, Literal

import msgspec

from cotal.lang import requests, rules
from cotal.lang.data import json_problem
from cotal.lang.errors import Fault, ProgramFailure, brief
from cotal.lang.execution import Execution
from cotal.lang.journal import (
    DEFAULT_TIMEOUT,
    LANGUAGE_VERSION,
    Finished,
    JournalEntry,
    JournalStruct,
    Logged,
    Perform,
    Pins,
    Status,
    StepOutcome,
)
from cotal.lang.requests import StrictStruct
from cotal.lang.tree import SyntaxTree


class ScriptedClock(StrictStruct, frozen=True):
    start: int = 0
    turn: str = "5m"
    ask: str = "1m"
    checkpoint: str = "1m"
    wait: str = "1m"
    exec: str = "1m"
    land: str = "1m"


class ScriptedFault(StrictStruct, frozen=True):
    at: str
    kind: str = "agent-down"
    code: str = "L4002"
    message: str | None = None


class ScriptedTurn(StrictStruct, frozen=True):
    status: Literal["done", "blocked", "handoff"]
    to: dict[str, Any] | None = None
    note: str | None = None
    closing_words: str = ""


class ScriptedCommand(StrictStruct, frozen=True, omit_defaults=False):
    status: int | None
    output: str = ""
    timed_out: bool = False


class ScriptedLanding(StrictStruct, frozen=True, omit_defaults=False):
    state: Literal["landed", "conflict", "red", "failed", "denied"]
    summary: str = ""
    commit: str | None = None
    files: list[str] = msgspec.field(default_factory=list)
    log: str = ""


class ScriptedAnswer(StrictStruct, frozen=True):
    status: Literal["resolved", "expired"]
    value: Any = msgspec.UNSET
    by: str | None = None
    artifact: str | None = None


class Script(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A simulation's results. Each table maps a step's name to one result, or to a list that is used up in order."""

    turns: dict[str, ScriptedTurn | list[ScriptedTurn]] = {}
    asks: dict[str, Any] = {}
    checkpoints: dict[str, ScriptedAnswer | list[ScriptedAnswer]] = {}
    events: dict[str, Any] = {}
    commands: dict[str, ScriptedCommand | list[ScriptedCommand]] = {}
    landings: dict[str, ScriptedLanding | list[ScriptedLanding]] = {}
    clock: ScriptedClock = ScriptedClock()
    faults: list[ScriptedFault] = []


class EffectRow(JournalStruct, frozen=True):
    step: str
    kind: str
    name: str
    status: Status


class SimulationReport(JournalStruct, frozen=True):
    outcome: Literal["completed", "failed"]
    failure: ProgramFailure | None
    steps: int
    elapsed_ms: int
    effects: list[EffectRow]
    agents: list[Any]
    checkpoints: list[dict[str, Any]]
    waits: list[dict[str, Any]]
    unused_script: list[str]
    log: list[Logged]


def read_script(data: Any) -> Script:
    """Raises a `Fault` that says what is wrong with it."""
    if reason := json_problem(data):
        raise Fault("L6001", f"The script cannot be used: {reason}.")
    return rules.shaped(data, Script, "The script", "L6001")


def simulate(
    tree: SyntaxTree,
    program_hash: str,
    script: Script,
    timeout: int = DEFAULT_TIMEOUT,
    args: dict[str, str] | None = None,
) -> SimulationReport:
    """Raises a `Fault` when the script has no result for a step, since none is ever invented."""
    start = script.clock.start
    pins = Pins("sim", "sim", program_hash, start, LANGUAGE_VERSION, args or {})
    execution = Execution(tree, pins, start, timeout=timeout)
    world, log = _ScriptedWorld(script, execution), []
    while True:
        now = execution.next_wake()
        assert now is not None  # every effect here has an outcome or a deadline
        for output in execution.advance(now):
            match output:
                case Perform(entry) if execution.is_open(entry.key) and (outcome := world.outcome(entry)):
                    execution.settle(entry.key, outcome)
                case Logged():
                    log.append(output)
                case Finished(failure):
                    return _report(execution, failure, execution.now - start, world.unused(), log)


def _report(
    execution: Execution, failure: ProgramFailure | None, elapsed: int, unused: list[str], log: list[Logged]
) -> SimulationReport:
    entries = list(execution.entries.values())

    def rows(kind: str) -> list[dict[str, Any]]:
        found = (entry for entry in entries if entry.kind == kind)
        return [
            {"step": e.key, **msgspec.to_builtins(e.request), "status": e.status, "result": e.result} for e in found
        ]

    return SimulationReport(
        outcome="failed" if failure else "completed",
        failure=failure,
        steps=len(entries),
        elapsed_ms=elapsed,
        effects=[EffectRow(entry.key, entry.kind, entry.name, entry.status) for entry in entries],
        agents=[entry.result for entry in entries if entry.kind == "spawn" and entry.status == "ok"],
        checkpoints=rows("checkpoint"),
        waits=rows("wait"),
        unused_script=unused,
        log=log,
    )


class _ScriptedWorld:
    def __init__(self, script: Script, execution: Execution) -> None:
        self._script = script
        self._execution = execution
        self._faults = {fault.at: fault for fault in script.faults}
        self._used: Counter[tuple[str, str]] = Counter()
        self._spawned: Counter[str] = Counter()
        self._labels: dict[str, str | None] = {}  # of each agent's worktree
        self._tasks = 0

    def outcome(self, entry: JournalEntry) -> StepOutcome | None:
        """Returns the scripted outcome, or None to leave the step to its deadline."""
        now = self._execution.now
        at = now + rules.milliseconds(getattr(self._script.clock, entry.kind, "0s"))
        for place in (entry.key, entry.key[1:], entry.key.rpartition("/")[2]):
            if fault := self._faults.get(place):
                self._used["faults", place] += 1
                message = fault.message or f"The script fails {entry.key} with {fault.kind}."
                return StepOutcome(now, error=ProgramFailure(fault.code, message, fault.kind))
        match request := entry.request:
            case requests.SpawnStep():
                return StepOutcome(at, self._spawn(request))
            case requests.TurnStep():
                return StepOutcome(at, {"closingWords": "", **self._result("turns", entry), "at": at})
            case requests.ExecStep():
                return StepOutcome(at, self._result("commands", entry))
            case requests.LandStep():
                return StepOutcome(at, self._result("landings", entry))
            case requests.AddTaskStep():
                self._tasks += 1
                return StepOutcome(at, {"task": f"T{self._tasks}"})
            case requests.AskStep():
                return self._ask(entry, request, at - now)
            case requests.CheckpointStep():
                answer = self._take("checkpoints", entry)
                return StepOutcome(at, msgspec.to_builtins(answer)) if answer.status == "resolved" else None
            case requests.WaitStep():
                value = self._take("events", entry)
                return None if value is None and request.timeout is not None else StepOutcome(at, value)
            case requests.ConclaveStep():
                return StepOutcome(at, {"channel": entry.conclave_channel("sim")})
            case requests.SleepStep():
                return None
        return StepOutcome(at)

    def unused(self) -> list[str]:
        names = ("turns", "asks", "checkpoints", "events", "commands", "landings")
        tables = {table: getattr(self._script, table) for table in names}
        return [
            f"{table}.{name}"
            for table, results in (tables | {"faults": self._faults}).items()
            for name, result in results.items()
            if self._used[table, name] < (len(result) if isinstance(result, list) else 1)
        ]

    def _spawn(self, request: requests.SpawnStep) -> dict[str, str]:
        self._spawned[request.persona] += 1
        number = self._spawned[request.persona]
        agent = f"sim.{request.persona}" + (f"-{number}" if number > 1 else "")
        label = self._labels[agent] = self._labels.get(request.tree or "", request.worktree)
        return request.handle(agent, label, f"/sim/{label}" if label else "/sim", label and f"cotal/{label}")

    def _result(self, table: str, entry: JournalEntry) -> Any:
        return msgspec.to_builtins(self._take(table, entry))

    def _ask(self, entry: JournalEntry, request: requests.AskStep, cost: int) -> StepOutcome:
        at = self._execution.now
        for _ in range(min(request.attempts or 1, 1_000)):
            at += cost
            answer = self._take("asks", entry)
            if not (reason := rules.schema_mismatch(request.schema, answer)):
                return StepOutcome(at, answer)
        return StepOutcome(at, error=entry.out_of_attempts(str(reason)))

    def _take(self, table: str, entry: JournalEntry) -> Any:
        name = entry.name or entry.kind
        result = getattr(self._script, table).get(name, [])
        used = self._used[table, name]
        if isinstance(result, list) and used >= len(result):
            raise Fault("L6001", f"The script has no result for {entry.key}: add one under {table}, {brief(name)}.")
        self._used[table, name] += 1
        return result[used] if isinstance(result, list) else result
