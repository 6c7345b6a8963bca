"""The message as it travels, and the checks that stand between the wire and a reader."""

import os
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from cotal.wire import limits
from cotal.wire.channels import check_channel, is_transcript
from cotal.wire.errors import CotalError
from cotal.wire.subjects import MessageRoute, Stream, route
from cotal.wire.text import plural

Kind = Literal["dm", "anycast", "channel"]
# Why a reply to a request is not, or not yet, its result. An early one came before any work in its turn.
Interim = Literal["question", "acknowledgement", "early"]

BACKGROUND = "background"  # a part of this kind holds text that its sender did not write, such as earlier results
_Line = Annotated[str, Meta(max_length=limits.PATH_CHARS)]


class Part(Struct, frozen=True, omit_defaults=True):
    """A piece of a message: `{kind: "text", text}` or `{kind: "data", data}`. Readers skip other kinds."""

    kind: str
    text: Any = None
    data: Any = None


class Sender(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str = ""
    role: str | None = None


class Work(Struct, frozen=True, omit_defaults=True):
    """Where the changes are that an agent made for a task."""

    branch: _Line
    commit: _Line
    diffstat: _Line = ""  # against the branch's base, such as "2 files changed, 9 insertions(+)"
    uncommitted: int = 0  # files

    @property
    def part(self) -> Part:
        """What a result's message adds about it."""
        return Part(BACKGROUND, f"Its work: {self}.")

    def __str__(self) -> str:
        left = f", {plural(self.uncommitted, 'file')} not committed" if self.uncommitted else ""
        return f"branch {self.branch}, commit {self.commit[:10]}, {self.diffstat or 'no commits of its own'}{left}"


class Message(Struct, frozen=True, omit_defaults=True, rename="camel", kw_only=True):
    """One channel post, DM or role request. It has exactly one of `channel`, `to` and `toService`."""

    id: str = ""
    ts: int | float = 0
    space: str = ""
    sender: Sender = field(name="from")
    parts: tuple[Part, ...]
    channel: str | None = None
    to: str | None = None
    to_service: str | None = None
    mentions: tuple[str, ...] = ()
    mention_ids: tuple[str, ...] = ()  # readers who get this post on their mention queue, and skip it on the channel
    reply_to: str | None = None
    context_id: str | None = None
    wake: bool = True  # False for news that can wait for the reader's next turn
    wants_reply: bool = False  # its sender is woken if the reader stops without answering
    expires_at: int | None = None  # epoch milliseconds, after which it is not shown
    hops: int = 0  # how many turns in a row led to it that were nothing but agents' talk
    task: str | None = None  # the task that the board sent it for
    interim: Interim | None = None
    work: Work | None = None  # of a reply's writer

    @property
    def kind(self) -> Kind:
        return "dm" if self.to else "anycast" if self.to_service else "channel"

    @property
    def target(self) -> str:
        """Its channel, its reader's id, or @role."""
        return self.channel or self.to or f"@{self.to_service}"

    @property
    def text(self) -> str:
        """All that it says, with any background."""
        own = self.own_text
        return f"{own}\n\n{background}" if len(self.parts) > 1 and (background := self.background) else own

    @property
    def background(self) -> str:
        return "\n".join(part.text for part in self.parts if part.kind == BACKGROUND and isinstance(part.text, str))

    @property
    def own_text(self) -> str:
        """The text parts, and each data part as JSON."""
        return "\n".join(
            part.text if part.kind == "text" else msgspec.json.encode(part.data).decode()
            for part in self.parts
            if part.kind == "data" or (part.kind == "text" and isinstance(part.text, str))
        )


class Posted(Struct, frozen=True):
    """A stored message whose address and sender have been checked."""

    seq: int
    message: Message


class Draft(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What a writer wants sent. Every tool, command, view and program makes one, and `Outbox.send` sends it."""

    kind: Kind
    to: str  # a peer's name or id, a role, or a channel; "" for the writer's default channel
    text: str
    reply_to: str | None = None
    mentions: tuple[str, ...] = ()
    wake: bool = True
    wants_reply: bool | None = None  # by default, only a role request does
    expires_at: int | None = None
    # The option by which the writer names the message that a DM answers. With one, a DM that could answer several is
    # refused. Without one, it answers none.
    choose_with: str | None = None
    # The rest are filled in unless a program gives them.
    id: str | None = None
    context_id: str | None = None
    hops: int | None = None
    parts: tuple[Part, ...] | None = None
    work: Work | None = None


class Sent(Struct, frozen=True):
    """A message that is stored, and may not be delivered. `line` says what is known, for tools and commands alike."""

    id: str
    seq: int
    line: str
    reply_to: str | None = None
    next_step: str = ""  # what becomes of a DM, for a model, which polls if it is left in doubt


def bounded_hops(hops: int) -> int:
    """Brings a loop count, which a peer may claim to be anything, within what can be stored."""
    return max(0, min(hops, 1 << 30))


def new_id() -> str:
    return os.urandom(8).hex()


def encode(message: Message) -> bytes:
    try:
        data = msgspec.json.encode(message)
    except UnicodeEncodeError:
        raise CotalError("The message is not valid Unicode: send UTF-8 text.") from None
    if len(data) > limits.MESSAGE_BYTES:
        raise CotalError(
            f"The message is {len(data):,} bytes encoded and the limit is 1 MiB: split it, or send a file's path.",
            "resource-exhausted",
        )
    return data


_decode = msgspec.json.Decoder(Message).decode


def admit(subject: str, data: bytes) -> Message | None:
    """Decodes a stored message, taking its address from the subject. Returns None for garbage and forgeries.

    The sender's name and role are still only its own claim: replace them from the directory.
    """
    where = route(subject)
    try:
        message = _decode(data)
    except (ValueError, RecursionError):
        return None
    ids = (message.id, message.reply_to or "", message.context_id or "")
    if where is None or message.sender.id != where.sender or max(map(len, ids)) > limits.NAME_CHARS:
        return None
    if len(data) > limits.MESSAGE_BYTES or not _well_addressed(where):
        return None
    if limits.is_too_deep([value for part in message.parts for value in (part.text, part.data)]):
        return None
    return msgspec.structs.replace(
        message,
        to=where.target if where.stream is Stream.DM else None,
        to_service=where.target if where.stream is Stream.ROLE else None,
        channel=None if where.stream in (Stream.DM, Stream.ROLE) else where.target,
    )


def _well_addressed(where: MessageRoute) -> bool:
    if where.stream in (Stream.DM, Stream.ROLE):
        return len(where.target) <= limits.NAME_CHARS
    try:
        return is_transcript(check_channel(where.target)) == (where.stream is Stream.TRANSCRIPT)
    except CotalError:
        return False
