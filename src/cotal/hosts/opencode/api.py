"""What we need of OpenCode's server, in words that fit both of its APIs."""

from abc import ABC, abstractmethod
from typing import Protocol

from msgspec import Struct

from cotal.hosts.host import LaunchSpec
from cotal.hosts.opencode.http import Http


class Record(Struct, frozen=True, kw_only=True, rename=lambda name: _wire_name(name)):
    """OpenCode writes `session_id` as sessionID."""


def _wire_name(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join("ID" if word == "id" else word.title() for word in rest)


class Model(Record, frozen=True, omit_defaults=True):
    provider_id: str
    id: str
    variant: str | None = None

    @classmethod
    def named(cls, name: str, variant: str | None) -> "Model":
        provider, _, model = name.partition("/")
        return cls(provider_id=provider, id=model, variant=variant)

    def __str__(self) -> str:
        return f"{self.provider_id}/{self.id}"


class Info(Record, frozen=True):
    """A session."""

    id: str
    parent_id: str | None = None  # a subagent's has one
    agent: str | None = None
    model: Model | None = None


class Cache(Record, frozen=True):
    write: int = 0


class Tokens(Record, frozen=True):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: Cache = Cache()

    @property
    def spent(self) -> int:
        return self.input + self.cache.write + self.output + self.reasoning


class Listener(Protocol):
    """What happens in the followed session. A subagent's questions, writes and tokens count as its own."""

    async def follows(self, session: str, *, starting: bool = False) -> bool: ...
    def busy(self) -> None: ...
    def entered(self, key: str) -> None: ...
    def answering(self, model: str) -> None: ...
    def said(self, text: str) -> None: ...
    def tool_started(self, call: str, name: str, arguments: dict[str, object], *, own: bool) -> None: ...
    def tool_finished(self, call: str, result: str, *, failed: bool) -> None: ...
    def asked(self, question: str, what: str, details: str = "") -> None: ...
    def replied(self, question: str) -> None: ...
    def step_ended(self, tokens: int, *, own: bool) -> None: ...
    def compacted(self) -> None: ...
    def ended(self, *, error: str | None = None, interrupted: bool = False) -> None: ...


class Api(ABC):
    events: str  # the path of the event stream

    def __init__(self, http: Http) -> None:
        self.http = http

    @abstractmethod
    async def open(self, spec: LaunchSpec) -> Info:
        """Creates, reopens or forks the session, and returns once its model would be offered our tools."""

    @abstractmethod
    async def session(self, session: str) -> Info: ...

    @abstractmethod
    async def post(self, session: str, text: str, key: str | None = None) -> None:
        """Starts a turn, or joins the running one at its next step. `Listener.entered` gets the `key`."""

    @abstractmethod
    async def withdraw(self, session: str, key: str) -> None:
        """Takes back a post that has not entered a request, so that it does not come twice."""

    @abstractmethod
    async def interrupt(self, session: str) -> None: ...

    @abstractmethod
    async def report(self, event: bytes, listener: Listener) -> None: ...

    @abstractmethod
    def attach(self, session: str) -> tuple[str, ...]:
        """The arguments that open the terminal UI on this server."""
