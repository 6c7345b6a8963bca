"""An execution's view of its journal: which steps are known, and how a branch opens, awaits and closes one."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from cotal.lang import limits, requests
from cotal.lang.branch import Branch, Suspend
from cotal.lang.data import digest
from cotal.lang.errors import Fault, Halt
from cotal.lang.journal import Cancel, JournalEntry, Output, Pins, StepOutcome, StoreEntry, Withdraw
from cotal.lang.values import Routine


class Ledger:
    def __init__(self, pins: Pins, journal: Iterable[JournalEntry], default_timeout: int, retries: int) -> None:
        self.pins = pins
        self.default_timeout = default_timeout
        self.entries: dict[str, JournalEntry] = {}
        self.outputs: list[Output] = []
        self.outcomes: dict[str, StepOutcome] = {}  # given by the host, and not yet taken by their branch
        self.waiting: dict[str, Branch] = {}
        self._steps: dict[str, list[str]] = {}  # the keys directly under each scope's key
        self._effects = 0
        self._retries = retries
        self._sizes: dict[str, int] = {}  # of each entry, encoded
        self._size = 0
        for entry in journal:
            self._keep(entry, len(msgspec.json.encode(entry)))

    def open(
        self, branch: Branch, name: str, request: requests.Request, limit: int | None = None
    ) -> tuple[JournalEntry, bool]:
        """Returns the entry of the branch's next step, and whether it is new. `limit` sets a new entry's deadline."""
        kind = str(request.__struct_config__.tag)
        if branch.once and kind != "ask":
            raise Fault("L4028", f"{kind} cannot run inside once, which allows only ask: move it outside.")
        branch.meter.spend(8)
        key, input_hash = branch.next_key(kind, name), digest(request.identity())
        if entry := self.entries.get(key):
            if entry.input_hash != input_hash or entry.status == "cancelled":
                fix = "keep the finished steps as they were, or start a new run"
                raise Halt("L5001", f"The step {key} is not what the journal recorded: {fix}.")
            return entry, False
        if isinstance(request, requests.Effect):
            self.check_ceiling()
        if self._size > limits.JOURNAL_BYTES:
            cause = f"The run's steps hold more than {limits.JOURNAL_BYTES >> 20} MiB of arguments and results"
            raise Halt("L4013", f"{cause}: pass files' paths, not their content, or split the work between runs.")
        now = branch.scheduler.now
        deadline = None if limit is None else now + limit
        entry = JournalEntry(key, name, request, input_hash, now, deadline, retry=self._retries, once=branch.once)
        return self.store(entry), True

    def check_ceiling(self) -> None:
        if self._effects >= limits.EFFECT_CEILING:
            cause = f"The run has reached its ceiling of {limits.EFFECT_CEILING:,} effects"
            raise Fault("L4009", f"{cause}: look for an endless loop, or split the work between runs.")

    def store(self, entry: JournalEntry) -> JournalEntry:
        if (size := len(msgspec.json.encode(entry))) > limits.ENTRY_BYTES:
            cause = f"The step {entry.key} holds more than {limits.ENTRY_BYTES:,} bytes"
            raise Halt("L5006", f"{cause}: pass a file's path, not its content.")
        self._keep(entry, size)
        self.outputs.append(StoreEntry(entry))
        return entry

    def update(self, key: str, **changes: Any) -> JournalEntry:
        return self.store(replace(self.entries[key], **changes))

    def outcome(self, branch: Branch, entry: JournalEntry) -> Routine[StepOutcome | None]:
        """Waits for the host to settle the entry. None says that its deadline came first."""
        given = self.outcomes.get(entry.key)
        self.waiting[entry.key] = branch
        yield Suspend(given.at if given else entry.deadline_at)
        del self.waiting[entry.key]
        return self.outcomes.pop(entry.key, None)

    def close(self, branch: Branch, key: str, outcome: StepOutcome, losers: tuple[str, ...] = ()) -> JournalEntry:
        entry = self.update(
            key,
            status="failed" if outcome.error else "ok",
            result=outcome.result,
            error=outcome.error,
            cancel=Cancel(losers) if losers else None,
            ended_at=max(outcome.at, branch.clock),
        )
        # The verdict is stored before the clean-up, so no crash can let a cancelled branch run again.
        self.clean_up(entry)
        return entry

    def clean_up(self, scope: JournalEntry) -> None:
        if scope.cancel and not scope.cancel.issued:
            self.withdraw(list(self.lost(scope)), scope.ended_at or scope.started_at)
            self.update(scope.key, cancel=replace(scope.cancel, issued=True))

    def withdraw(self, keys: list[str], at: int) -> None:
        for key in keys:
            if self.entries[key].status == "pending":
                self.update(key, status="cancelled", ended_at=at)
                self.waiting.pop(key, None)
                self.outcomes.pop(key, None)
        if keys:
            self.outputs.append(Withdraw([self.entries[key] for key in keys]))

    def lost(self, scope: JournalEntry) -> Iterator[str]:
        """Yields the key of every step in the branches that the scope cancelled."""
        paths = {f"{scope.key}/b:{loser}" for loser in scope.cancel.losers} if scope.cancel else set()
        for key in self._steps.get(scope.key, ()):
            if self.entries[key].scope in paths:
                yield from self._subtree(key)

    def _subtree(self, key: str) -> Iterator[str]:
        yield key
        for inner in self._steps.get(key, ()):
            yield from self._subtree(inner)

    def _keep(self, entry: JournalEntry, size: int) -> None:
        earlier = self.entries.get(entry.key)
        if not earlier and (scope := entry.scope):
            self._steps.setdefault(scope.rpartition("/")[0], []).append(entry.key)
        self._effects += _effects_in(entry) - (_effects_in(earlier) if earlier else 0)
        self._size += size - self._sizes.get(entry.key, 0)
        self._sizes[entry.key], self.entries[entry.key] = size, entry


def _effects_in(entry: JournalEntry) -> int:
    return entry.observation.number + 1 if entry.observation else isinstance(entry.request, requests.Effect)
