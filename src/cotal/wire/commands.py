"""An endpoint command: one typed definition that both its server and its callers use."""

from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from cotal.wire.errors import Code, Outcome
from cotal.wire.rights import Access
from cotal.wire.text import check_utf8

PROTOCOL = 1  # goes up when versions can no longer work together; a call under another is refused

A = TypeVar("A")
R = TypeVar("R")


@dataclass(frozen=True)
class Command(Generic[A, R]):
    endpoint: str
    name: str
    args: type[A]
    reply: type[R]
    access: Access
    effect: Literal["read", "write"] = "write"
    timeout: float = 15
    targeted: bool = False  # it acts on one agent, which may be its caller


class Contract(Struct, frozen=True, omit_defaults=True, rename="camel", kw_only=True):
    """The base of a command's arguments and replies."""


class Nothing(Contract, frozen=True):
    """No arguments, or no reply. The handler of a command with no reply returns None."""


class Request(Struct, frozen=True):
    id: Annotated[str, Meta(max_length=500)]  # its answer repeats it, and must still fit in a message
    args: Raw = Raw(b"{}")
    protocol: int = PROTOCOL


class CallFailure(Struct, frozen=True, omit_defaults=True):
    code: Code
    message: str
    outcome: Outcome = "unknown"
    details: Any = None


class Answer(Struct, frozen=True, omit_defaults=True):
    id: str
    result: Raw = Raw(b"null")
    error: CallFailure | None = None


def to_json(value: object) -> bytes:
    """Encodes what a program gave us, and refuses text that is not UTF-8, as a file's name may be."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError as error:
        check_utf8(error.object, "nothing was sent, so decode it or leave it out")
        raise
