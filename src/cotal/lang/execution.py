"""One execution of a run: the program started at line 1 and fed from its journal. This is the seam to a host.

A host calls `advance`, acts on the outputs in their order, and calls it again after `settle` or at `next_wake`.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from cotal.lang import limits, requests
from cotal.lang.bindings import Env
from cotal.lang.branch import Branch
from cotal.lang.data import to_failure
from cotal.lang.effects import EFFECT_FUNCTIONS
from cotal.lang.errors import Fault, Halt, ProgramFailure, Thrown
from cotal.lang.journal import DEFAULT_TIMEOUT, LANGUAGE_VERSION, Finished, JournalEntry, Output, Pins, StepOutcome
from cotal.lang.ledger import Ledger
from cotal.lang.library import LIBRARY
from cotal.lang.scheduler import Scheduler
from cotal.lang.scopes import SCOPE_FUNCTIONS
from cotal.lang.statements import execute
from cotal.lang.tree import SyntaxTree
from cotal.lang.values import Value

GLOBALS: dict[str, Value] = LIBRARY | EFFECT_FUNCTIONS | SCOPE_FUNCTIONS


class Execution:
    def __init__(
        self,
        tree: SyntaxTree,
        pins: Pins,
        now: int,
        journal: Iterable[JournalEntry] = (),
        timeout: int = DEFAULT_TIMEOUT,
        retries: int = 0,
    ) -> None:
        """Prepares a replay of `journal`, which is every entry so far. The host picks up the `unsettled` ones."""
        self._ledger = ledger = Ledger(pins, journal, timeout, retries)
        # Time never runs backwards for a run, even when the machine's clock does.
        latest = max((entry.ended_at or entry.started_at for entry in ledger.entries.values()), default=pins.started_at)
        self._scheduler = Scheduler(max(now, latest))
        self._main = Branch(self._scheduler, ledger, "", (), pins.started_at)
        self._main.on_end = self._ended
        self._main.stack.append(execute(tree, Env(GLOBALS, None, self._main)))
        self._scheduler.wake(self._main, pins.started_at)
        for key in list(ledger.entries):
            ledger.clean_up(ledger.entries[key])
        for entry in self.unsettled():
            if entry.once and not entry.hold:
                ledger.update(entry.key, hold=True, deadline_at=self.now + timeout)
        if pins.language_version != LANGUAGE_VERSION:
            self._finish(
                ProgramFailure("L5008", f"The run was started in version {pins.language_version} of the language.")
            )

    @property
    def now(self) -> int:
        return self._scheduler.now

    @property
    def entries(self) -> Mapping[str, JournalEntry]:
        return self._ledger.entries

    @limits.deep_recursion()
    def advance(self, now: int) -> list[Output]:
        """Runs for a few milliseconds at most. While there is more to do, `next_wake` is not in the future."""
        self._scheduler.now = max(now, self.now)
        try:
            self._scheduler.run(self._main)
        except Halt as halt:
            self._finish(ProgramFailure(halt.code, str(halt), line=halt.line))
        except RecursionError:
            self._finish(ProgramFailure("L4013", "An expression is nested too deeply to evaluate: split it up."))
        outputs, self._ledger.outputs = self._ledger.outputs, []
        return outputs

    def next_wake(self) -> int | None:
        return self._scheduler.next_wake()

    def is_open(self, key: str) -> bool:
        """Tells whether the step is an effect, or a conclave yet to open, that waits for the host's word."""
        entry = self.entries.get(key)
        if not entry or entry.status != "pending" or key in self._ledger.outcomes:
            return False
        return isinstance(entry.request, requests.Effect | requests.ConclaveStep) and not entry.observation

    def unsettled(self) -> list[JournalEntry]:
        return [entry for key, entry in self.entries.items() if self.is_open(key)]

    def abandoned(self) -> set[str]:
        """Returns the keys of the steps in cancelled branches."""
        return {key for scope in self.entries.values() if scope.cancel for key in self._ledger.lost(scope)}

    def settle(self, key: str, outcome: StepOutcome) -> None:
        """Ends an open step at the outcome's time, in place of its deadline. The result must pass `json_problem`."""
        if self.is_open(key):
            self._ledger.outcomes[key] = outcome
            if branch := self._ledger.waiting.get(key):
                self._scheduler.wake(branch, outcome.at)

    def annotate(self, key: str, external: Any) -> None:
        """Stores the host's notes with a step."""
        self._ledger.update(key, external=external)

    def _ended(self, value: Value) -> None:
        self._finish(to_failure(value, self._main) if isinstance(value, Fault | Thrown) else None)

    def _finish(self, failure: ProgramFailure | None) -> None:
        self._scheduler.cancel(self._main)
        self._ledger.outputs.append(Finished(failure))
