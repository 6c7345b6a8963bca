"""What passes between an execution and its host: the pins, the journal's entries, and the outputs."""

import base64
import hashlib
from typing import Any, Literal

import msgspec
import rfc8785

from cotal.lang.errors import ProgramFailure
from cotal.lang.requests import ConclaveStep, Request

LANGUAGE_VERSION = "2"
DEFAULT_TIMEOUT = 3_600_000

Status = Literal["pending", "ok", "failed", "cancelled"]


class JournalStruct(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class Pins(JournalStruct, frozen=True):
    """What is fixed when a run starts. Times here and below are epoch milliseconds."""

    run: str
    seed: str
    program_hash: str
    started_at: int
    language_version: str
    args: dict[str, str] | None = None  # None in a run that started before programs took arguments


class Cancel(JournalStruct, frozen=True):
    """The branches that a scope cancelled, and whether the host has cleaned up after them."""

    losers: tuple[str, ...]
    issued: bool = False


class Observation(JournalStruct, frozen=True):
    number: int
    at: int
    value: Any


class JournalEntry(JournalStruct, frozen=True):
    """One step. It is stored while pending, before anything acts on it, and again each time that it changes."""

    key: str
    name: str
    request: Request
    input_hash: str
    started_at: int
    deadline_at: int | None = None
    attempt: int = 0  # 1 once a checkpoint has escalated
    retry: int = 0  # how often the run had been retried when this step began
    once: bool = False  # an ask that must not be put twice
    hold: bool = False  # such an ask, found open by a resume: a person says how it ended
    external: Any = None  # the host's own notes, for picking the work up again
    observation: Observation | None = None  # the latest of a waitUntil, or the opening of a conclave
    status: Status = "pending"
    result: Any = None
    error: ProgramFailure | None = None
    cancel: Cancel | None = None
    ended_at: int | None = None

    @property
    def kind(self) -> str:
        return str(self.request.__struct_config__.tag)

    @property
    def scope(self) -> str:
        """Returns the path of the branch that it is in; empty at the top level."""
        return self.key.rpartition("/")[0]

    def request_id(self, run: str) -> str:
        """Returns an id that is the same on every resume, by which the host knows work that it has started."""
        retry = [self.retry] if self.retry else []
        hashed = hashlib.sha256(rfc8785.dumps([run, self.key, self.input_hash, self.attempt, *retry]))
        return base64.urlsafe_b64encode(hashed.digest()).decode().rstrip("=")

    def conclave_channel(self, run: str) -> str:
        named = self.request.channel if isinstance(self.request, ConclaveStep) else None
        return named or "conclave-" + hashlib.sha256(self.request_id(run).encode()).hexdigest()[:12]

    def unanswered(self) -> ProgramFailure:
        return ProgramFailure("L4007", f"Nobody answered {self.key} before its timeout.", "checkpoint-expired")

    def out_of_attempts(self, reason: str) -> ProgramFailure:
        return ProgramFailure("L4006", f"{self.key} got no answer that fits its schema: {reason}.", "ask-nonconforming")


class StepOutcome(msgspec.Struct, frozen=True):
    """How the host says that an effect ended."""

    at: int
    result: Any = None
    error: ProgramFailure | None = None


class StoreEntry(msgspec.Struct, frozen=True):
    """Write the entry durably before acting on any later output."""

    entry: JournalEntry


class Perform(msgspec.Struct, frozen=True):
    """Start the effect, and `settle` it when it ends. Its deadline is not the host's to watch."""

    entry: JournalEntry


class Withdraw(msgspec.Struct, frozen=True):
    """Undo what is left of these steps: stop their agents, drop their notices, close their conclaves."""

    entries: list[JournalEntry]


class Logged(msgspec.Struct, frozen=True):
    scope: str
    values: list[Any]


class Finished(msgspec.Struct, frozen=True):
    failure: ProgramFailure | None


Output = StoreEntry | Perform | Withdraw | Logged | Finished
