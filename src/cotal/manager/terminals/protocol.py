"""The holder's socket: one request and one reply per connection, each a line of JSON.

A holder outlives an upgrade. So the names of these classes and fields, which are on the wire, must stay as they are.
"""

from typing import Generic, TypeVar

from msgspec import Struct

from cotal.wire.errors import Code
from cotal.wire.terminal import Size

SOCKET = "holder.sock"
READ_SECONDS = 2  # a read then answers with no output; short, since its silence is how a viewer notices a dead manager

T = TypeVar("T")


class Start(Struct, frozen=True, tag=True):
    terminal: str
    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str


class List(Struct, frozen=True, tag=True):
    pass


class Read(Struct, frozen=True, tag=True):
    terminal: str
    offset: int | None


class Write(Struct, frozen=True, tag=True):
    terminal: str
    data: bytes


class Resize(Struct, frozen=True, tag=True):
    terminal: str
    size: Size


class Snap(Struct, frozen=True, tag=True):
    terminal: str


class Wait(Struct, frozen=True, tag=True):
    terminal: str


class Stop(Struct, frozen=True, tag=True):
    terminal: str
    graceful: bool


class Forget(Struct, frozen=True, tag=True):
    terminal: str


Request = Start | List | Read | Write | Resize | Snap | Wait | Stop | Forget


class Snapshot(Struct, frozen=True):
    data: bytes
    size: Size
    exit: int | None
    typed_before_exit: bool = True  # an older holder does not say


class Done(Struct, Generic[T], frozen=True, tag=True):
    value: T


class Refused(Struct, frozen=True, tag=True):
    message: str
    code: Code
