"""Workflow runs: the manager's commands for them, and how a run speaks to its agents."""

import re
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, field

from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.errors import CotalError
from cotal.wire.messages import Message
from cotal.wire.names import quote
from cotal.wire.text import check_utf8

# `running` includes waiting; a `released` run has neither a driver nor an outcome, and can be resumed.
State = Literal["running", "released", "completed", "failed", "cancelled"]
TurnStatus = Literal["done", "blocked", "handoff"]

TURN_PART = "run-turn"  # a message part of this kind marks a run's DM as a turn
USER_PART = "run-for-user"  # and this one marks it as the prompt of a run that the user started
CLOSING_CHARS = 20_000
WATCH_SECONDS = 20
_ARGS_CHARS = 100_000


def is_run(name: str) -> bool:
    """Tells whether a name is a run's id. The registry gives such a name only to that run's principal."""
    return re.fullmatch("run-[0-9a-f]{32}", name) is not None


def is_turn(message: Message) -> bool:
    return any(part.kind == TURN_PART for part in message.parts) and is_run(message.sender.name)


def is_users_prompt(message: Message) -> bool:
    return is_run(message.sender.name) and any(part.kind == USER_PART for part in message.parts)


def without_framing(message: Message) -> str:
    """Gives a message's text for a person. Of a run's turn that is only the step's name."""
    step = is_turn(message) and re.search(r'/turn:([\w-]+)#\d+">', message.text)
    return f"Your turn: {step[1]}" if step else message.text


def check_args(args: dict[str, str]) -> dict[str, str]:
    """Returns a program's arguments, or raises if it could not be given them."""
    for key, value in args.items():
        if not re.fullmatch(r"[^\W\d][\w-]*", key) or key == "__proto__":
            raise CotalError(f"{quote(key)} cannot name an argument: use letters, digits, _ and -, a letter first.")
        check_utf8(value, f"give the argument {key} as text")
    if sum(len(key) + len(value) for key, value in args.items()) > _ARGS_CHARS:
        raise CotalError(f"The arguments have more than {_ARGS_CHARS:,} characters: pass a file's path.")
    return args


class RunFailure(Contract, frozen=True):
    message: str
    code: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"{f'{self.code}: ' if self.code else ''}{self.message}{f' (line {self.line})' if self.line else ''}"


class RunQuestion(Contract, frozen=True):
    """An open checkpoint or ask."""

    step: str
    asks: str
    deadline_at: int
    schema: Any = None
    on_expiry: str | None = None
    addressee: str | None = None


class RunRow(Contract, frozen=True):
    run_id: str
    state: State
    file: str
    starter: str  # a name
    started_at: int
    program_hash: str
    epoch: int  # how many drivers it has had
    steps: int
    open_questions: int
    ended_at: int | None = None
    failure: RunFailure | None = None
    retries: int = 0


class StepRow(Contract, frozen=True):
    step: str  # its key, which starts with the key of the scope that it is in
    effect: str
    name: str
    status: Literal["pending", "ok", "failed", "cancelled"]
    started_at: int
    ended_at: int | None = None
    deadline_at: int | None = None
    summary: str = ""  # one line on what it is doing, or on how it ended
    error: RunFailure | None = None
    answer: Any = None  # for a checkpoint or ask
    output: str | None = None  # the end of a command's


class StartRun(Contract, frozen=True):
    source: str
    file: str | None = None
    timeout: str | None = None
    default_agent: str | None = None  # the caller's host, for a persona that names none
    shell: str | None = None  # as for a spawn
    args: dict[str, str] = field(default_factory=dict)  # for `run().args`

    def __post_init__(self) -> None:
        check_args(self.args)


class Started(Contract, frozen=True):
    run_id: str
    warnings: tuple[str, ...] = ()


class RunList(Contract, frozen=True):
    runs: tuple[RunRow, ...] = ()  # the unfinished ones and the newest others, oldest first


class Delete(Contract, frozen=True):
    run_id: str | None = None  # None for every run that has ended


class Deleted(Contract, frozen=True):
    runs: int


class PauseRuns(Contract, frozen=True):
    paused: bool  # False lets them go on


class PausedRuns(Contract, frozen=True):
    runs: int  # how many this changed


class OneRun(Contract, frozen=True):
    run_id: str

    def __post_init__(self) -> None:
        if not re.fullmatch("[A-Za-z0-9_-]{1,64}", self.run_id):
            raise CotalError(f"{quote(self.run_id)} is not a run's id: list the runs to find it.")


class Inspect(OneRun, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 20
    after: int | None = None  # waits up to WATCH_SECONDS for the revision to differ from this one


class RunStatus(Contract, frozen=True):
    """A run in detail. Only the operator and the run's starter get what the steps returned, and the log."""

    run: RunRow
    revision: int
    steps: tuple[StepRow, ...]  # the last `limit`, with the scopes that they are in
    questions: tuple[RunQuestion, ...]
    log: tuple[str, ...]


class ResumeRun(OneRun, frozen=True):
    timeout: str | None = None


class RetryRun(OneRun, frozen=True):
    step: str | None = None  # the key or name of the step to go back to, in place of the one that failed
    source: str | None = None  # a corrected program
    timeout: str | None = None
    shell: str | None = None


class OwnAnswer(Contract, frozen=True):
    """An agent's answer to a question from the run that started it."""

    id: str  # the short one in the question's text
    value: Any


class StepAnswer(OneRun, frozen=True, kw_only=True):
    step_key: str
    value: Any = UNSET
    artifact: Annotated[str, Meta(max_length=2_000)] | None = None


class Yield(OneRun, frozen=True, kw_only=True):
    turn: str  # the id of the message that brought it
    status: TurnStatus
    to: Annotated[str, Meta(max_length=256)] | None = None
    note: Annotated[str, Meta(max_length=4_000)] | None = None
    closing_words: Annotated[str, Meta(max_length=CLOSING_CHARS)] = ""


START = Command("manager", "run-start", StartRun, Started, "run", timeout=120)
LIST = Command("manager", "run-ps", Nothing, RunList, "run", "read")
STATUS = Command("manager", "run-status", Inspect, RunStatus, "run", "read", timeout=WATCH_SECONDS + 15)
RESUME = Command("manager", "run-resume", ResumeRun, RunRow, "run", timeout=120)
RETRY = Command("manager", "run-retry", RetryRun, RunRow, "run", timeout=120)
DELETE = Command("manager", "run-delete", Delete, Deleted, "admin", timeout=600)
PAUSE = Command("manager", "run-pause", PauseRuns, PausedRuns, "admin", timeout=60)
CANCEL = Command("manager", "run-cancel", OneRun, RunRow, "run", timeout=120)
# An asked agent needs no capability to answer.
ANSWER = Command("manager", "run-answer", StepAnswer, Nothing, "peer", timeout=60, targeted=True)
REPLY = Command("manager", "run-reply", OwnAnswer, Nothing, "peer", timeout=60, targeted=True)
YIELD = Command("manager", "run-yield", Yield, Nothing, "peer", timeout=60, targeted=True)
