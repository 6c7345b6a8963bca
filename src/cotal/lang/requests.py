"""What each step asks for, as its journal entry records it. Agents are ids and durations are milliseconds."""

from typing import Any, Literal

import msgspec


class StrictStruct(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    pass


class Step(
    StrictStruct, frozen=True, tag_field="kind", tag=lambda name: name[0].lower() + name[1:].removesuffix("Step")
):
    def identity(self) -> Any:
        """Returns the part that must not change between a run and its replay."""
        return msgspec.to_builtins(self)


class NamedPersona(StrictStruct, frozen=True):
    persona: str
    model: str | None = None
    variant: str | None = None


class InlinePersona(StrictStruct, frozen=True):
    """A persona written out in the program."""

    name: str
    prompt: str
    role: str | None = None
    model: str | None = None
    variant: str | None = None
    description: str | None = None
    subscribe: list[str] | None = None
    allow_subscribe: list[str] | None = None
    allow_publish: list[str] | None = None
    capabilities: list[str] | None = None
    endpoints: list[Any] | None = None
    save: bool = False


class Permits(StrictStruct, frozen=True, forbid_unknown_fields=False):
    turns: int | None = None
    wall_clock: int | None = None
    unmetered: tuple[str, ...] = ()  # budgets such as `tokens`, which only the simulator lets pass


class Supervise(StrictStruct, frozen=True):
    restarts: int
    window: int = 600_000


class Placement(StrictStruct, frozen=True):
    endpoint: str
    instance_id: str


class SpawnStep(Step, frozen=True):
    persona: str
    model: str | None = None
    variant: str | None = None
    inline: InlinePersona | None = None
    worktree: str | None = None
    join: tuple[str, ...] = ()
    role: str | None = None
    permits: Permits | None = None
    supervise: Supervise | None = None
    on_fork: Literal["respawn", "adopt"] = "respawn"
    events: bool | None = None
    cwd: str | None = None
    placement: Placement | None = None
    runtime: str | None = None
    tree: str | None = None  # the agent whose folder it shares
    read_only: bool = False

    def identity(self) -> Any:
        policy = {"permits": None, "supervise": None, "on_fork": "respawn", "events": None, "runtime": None}
        return msgspec.to_builtins(msgspec.structs.replace(self, **policy))

    def handle(self, agent: str, label: str | None, path: str | None, branch: str | None) -> dict[str, str]:
        """Returns the handle that the program gets for the agent. `label` is that of the worktree that it is in."""
        fields = {"agent": agent, "persona": self.persona, "role": self.role}
        fields |= {"worktree": label, "path": path, "branch": branch}
        return {key: value for key, value in fields.items() if value is not None}


class TurnStep(Step, frozen=True):
    agent: str
    deadline: int | None = None
    prompt: str | None = None
    input: Any = None


class AskStep(Step, frozen=True):
    agent: str
    schema: dict[str, str]
    deadline: int | None = None
    attempts: int | None = None
    prompt: str | None = None
    input: Any = None


class ExecStep(Step, frozen=True):
    command: tuple[str, ...]
    tree: str | None = None
    deadline: int | None = None
    repeatable: bool = False


class LandStep(Step, frozen=True):
    agent: str
    squash: bool = False
    into: str | None = None
    check: str | None = None


class AddTaskStep(Step, frozen=True):
    text: str
    to: str | None = None
    after: tuple[str, ...] = ()
    priority: int = 0


class CheckpointStep(Step, frozen=True):
    prompt: str
    schema: Any = None
    timeout: int | None = None
    on_expiry: Literal["fail", "proceed", "escalate"] = "fail"
    to: str | None = None

    def identity(self) -> Any:
        # Failing or proceeding is decided after the fact, from what the journal says happened.
        same = self if self.on_expiry == "escalate" else msgspec.structs.replace(self, on_expiry="fail")
        return msgspec.to_builtins(same)


class SleepStep(Step, frozen=True):
    duration: int


class WaitEvent(
    StrictStruct, frozen=True, tag_field="event", tag=lambda name: name[0].lower() + name[1:].removesuffix("Event")
):
    pass


class MessageEvent(WaitEvent, frozen=True):
    channel: str
    sender: str | None = msgspec.field(default=None, name="from")
    matches: str | None = None


class IdleEvent(WaitEvent, frozen=True):
    channel: str
    duration: str


class RepliedEvent(WaitEvent, frozen=True):
    agent: str


class DownEvent(WaitEvent, frozen=True):
    agent: str


class TaskClosedEvent(WaitEvent, frozen=True):
    task: str


class WaitStep(Step, frozen=True):
    event: MessageEvent | IdleEvent | RepliedEvent | DownEvent | TaskClosedEvent
    timeout: int | None = None


class WaitUntilStep(Step, frozen=True):
    every: int
    deadline: int


class NoticeFact(StrictStruct, frozen=True):
    decision: str
    outcome: str
    detail: dict[str, str | bool | int | float] = {}


class NotifyStep(Step, frozen=True):
    agents: tuple[str, ...]
    fact: NoticeFact


class MonitorStep(Step, frozen=True):
    agent: str


class ConclaveStep(Step, frozen=True):
    members: tuple[str, ...]
    channel: str | None = None


class ParallelStep(Step, frozen=True):
    pass


class RaceStep(Step, frozen=True):
    pass


class FanOutStep(Step, frozen=True):
    pass


class OnceStep(Step, frozen=True):
    pass


Effect = (
    SpawnStep
    | TurnStep
    | AskStep
    | CheckpointStep
    | SleepStep
    | WaitStep
    | NotifyStep
    | MonitorStep
    | ExecStep
    | LandStep
    | AddTaskStep
)
Scope = ParallelStep | RaceStep | FanOutStep | OnceStep | ConclaveStep | WaitUntilStep
Request = Effect | Scope
