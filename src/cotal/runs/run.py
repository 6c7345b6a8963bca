"""One run that is being driven: its execution, what of it is on disk, and the means to wait for either."""

import asyncio
import collections
import dataclasses
import itertools
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cotal.lang import limits
from cotal.lang.errors import ProgramFailure
from cotal.lang.execution import Execution
from cotal.lang.journal import JournalEntry, StepOutcome
from cotal.lang.tree import SyntaxTree
from cotal.mesh.client import Client
from cotal.mesh.nursery import Changes, Nursery
from cotal.runs.journals import Journal
from cotal.runs.offload import Offloader
from cotal.runs.outages import Outages
from cotal.runs.records import StoredRun
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError

R = TypeVar("R")


@dataclasses.dataclass
class RunContext:
    """What all the runs of one manager share."""

    client: Client  # the manager's
    root: Path  # the project's
    # Returns a command's variables, from the shell shared under a key or else from that of an agent. It blocks.
    environment: Callable[[Principal, str | None], Mapping[str, str]]
    outages: Outages
    matching: Offloader = dataclasses.field(default_factory=Offloader)
    computing: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)  # runs that compute hard take turns


class ActiveRun:
    def __init__(self, context: RunContext, journal: Journal, recorded: StoredRun, tree: SyntaxTree) -> None:
        self.id = recorded.head.pins.run
        self.context = context
        self.client = context.client
        self.journal = journal
        self.head = head = recorded.head
        self.stored = recorded.entries  # trails `execution.entries` by one write at most
        self.execution = Execution(tree, head.pins, now_ms(), self.stored.values(), head.timeout, head.retries)
        self.nursery = Nursery()
        self.wakeup = asyncio.Event()  # asks the driver to advance
        self.advances = 0  # how many have begun
        self.stored_advances = 0
        self.over = False
        self.obstacles: dict[str, str] = {}  # why an open step cannot get on, by its key
        self.changes = Changes()
        self._saving_head = asyncio.Lock()  # or one change could undo another
        self._keys: dict[type, list[str]] = collections.defaultdict(list)  # by the kind of request

    async def until(self, holds: Callable[[], object]) -> None:
        """Waits until `holds` is true, trying it again whenever a step is stored."""
        while not holds():
            if self.over:
                raise CotalError(
                    f"The manager stopped driving {self.id}: look at its status.", "unavailable", "unknown"
                )
            await self.changes.wait()

    async def wait_out_pause(self, key: str) -> None:
        """Keeps a step from starting for as long as the operator has the run paused."""
        if self.head.paused:
            self.obstacles[key] = "The run is paused, and goes on after `cotal unpause --all`."
            await self.until(lambda: not self.head.paused and self.is_open(key))
            self.obstacles.pop(key, None)

    async def through_outages(self, key: str, work: Callable[[], Awaitable[R]]) -> R:
        """Does a step's work through any outage. A manager or agent that is away gets the run's default timeout."""

        def waiting(error: CotalError) -> None:
            self.obstacles[key] = str(error)

        async def attempt() -> R:
            self.obstacles.pop(key, None)
            return await work()

        return await self.context.outages.outlast(attempt, self.head.timeout / 1000, waiting)

    def steps(self, kind: type[R]) -> list[tuple[JournalEntry, R]]:
        """Lists the steps of one kind, in order, each with its request."""
        entries = self.execution.entries
        if (known := sum(map(len, self._keys.values()))) < len(entries):
            for entry in itertools.islice(entries.values(), known, None):
                self._keys[type(entry.request)].append(entry.key)
        found = (entries[key] for key in self._keys[kind])
        return [(entry, entry.request) for entry in found if isinstance(entry.request, kind)]

    def is_open(self, key: str) -> bool:
        deadline = self.execution.entries[key].deadline_at
        return self.execution.is_open(key) and not self.head.cancelling and (deadline is None or now_ms() < deadline)

    def settle(self, key: str, outcome: StepOutcome) -> None:
        self.execution.settle(key, outcome)
        self.wakeup.set()

    async def conclude(self, key: str, result: Any = None, error: ProgramFailure | None = None) -> None:
        """Settles a step, and returns once that is on disk."""
        self.settle(key, StepOutcome(now_ms(), result, error))
        await self.until(lambda: key in self.stored and self.stored[key].status != "pending")
        if self.stored[key].status == "cancelled":
            raise CotalError(f"{key} was cancelled at that moment, so this was not taken.", "conflict")

    async def annotate(self, key: str, notes: msgspec.Struct) -> None:
        """Returns once the notes are on disk, so that what they announce may be done."""
        self.execution.annotate(key, msgspec.to_builtins(notes))
        self.wakeup.set()
        begun = self.advances
        await self.until(lambda: self.stored_advances > begun)

    async def save_head(self, **changes: Any) -> None:
        async with self._saving_head:
            head = msgspec.structs.replace(self.head, **changes)
            await self.journal.append("head", msgspec.json.encode(head))
            self.head = head
        self.changes.notify()

    async def store(self, entries: list[JournalEntry]) -> None:
        """Stores entries in as few writes as will hold them. A crash may fall between any two."""
        batches: list[list[bytes]] = []
        size = 0
        for data in map(msgspec.json.encode, entries):
            if not batches or (size := size + len(data) + 1) > limits.ENTRY_BYTES:
                batches.append([])
                size = len(data)
            batches[-1].append(data)
        for batch in batches:
            await self.journal.append("steps", b"[%b]" % b",".join(batch))
        self.stored.update((entry.key, entry) for entry in entries)
