"""What the views show, as rows. The text in them is other people's: short, free of control sequences, never markup."""

from typing import Literal

from msgspec import Struct

from cotal.features.receipts.contract import Receipt
from cotal.features.tasks.contract import Task
from cotal.features.usage.contract import UsageRow, context_fullness, money
from cotal.wire import limits, manager
from cotal.wire.channels import transcript_channel
from cotal.wire.directory import Member
from cotal.wire.health import State, health
from cotal.wire.messages import Kind, Message
from cotal.wire.names import digest
from cotal.wire.presence import Card, Presence, Status
from cotal.wire.runs import RunRow, is_run, without_framing
from cotal.wire.text import for_terminal, one_line


class Row(Struct, frozen=True, kw_only=True, rename="camel"):
    key: str


class MeshStatus(Row, frozen=True, kw_only=True):
    space: str
    me: str  # a name
    me_id: str = ""
    acts: bool  # False for an observer
    spent_today: str = ""
    deletions: int = 0  # it rises whenever history is deleted
    stale: str | None = None  # why what is shown may be out of date


class Teammate(Row, frozen=True, kw_only=True):
    """A peer's row. Its key is its id."""

    name: str
    kind: str
    role: str | None
    description: str
    tags: str = ""
    status: Status
    health: State
    since: int | None
    activity: str
    cause: str | None  # why mail will not be read as things stand
    host: str
    model: str
    channels: tuple[str, ...]
    unread: int
    managed: bool
    paused: bool
    transcript: str | None  # its place, if this viewer may read it
    process: manager.State | None = None  # as its manager has it
    resumable: bool = False
    stuck: str | None = None  # why its launch needs a person
    tree: str | None = None  # the key of its worktree


class Post(Row, frozen=True, kw_only=True):
    """A message's row. Its place is `#channel`, or a thread's two ends (ids or `@role`) with a space between."""

    id: str
    ts: int
    kind: Kind | Literal["run"]  # a run's DMs make no thread, because nobody can answer them
    place: str
    sender: str
    sender_id: str
    to: str  # #channel, @role or a name
    to_id: str
    text: str
    cut: int  # characters left out of `text`
    mentions: tuple[str, ...] = ()  # names, in lower case


class Place(Row, frozen=True, kw_only=True):
    """A channel or a thread."""

    title: str
    about: str = ""  # a channel's description, or a thread's last words
    messages: int = 0
    ts: int = 0
    write_to: str = ""  # where the operator's words go from here


class RunView(Row, frozen=True, kw_only=True):
    run: RunRow
    revision: int = 0


class PostReceipt(Row, frozen=True, kw_only=True):
    """A receipt's row. Its key is the message's id and, for a mention, a space and the reader's lower-case name."""

    receipt: Receipt
    sender: str  # as a post gives it


class Transcript(Row, frozen=True, kw_only=True):
    """Says that a transcript has grown. Its words are read only when somebody opens it."""

    seq: int


class TaskView(Row, frozen=True, kw_only=True):
    task: Task


class UsageView(Row, frozen=True, kw_only=True):
    """A row of usage. Its key is an agent's name, a task's id or a day."""

    title: str
    tokens: str
    cost: str
    context: str


def line(text: str | None, most: int = limits.ACTIVITY_CHARS) -> str:
    return one_line(text or "", most, for_terminal)


def short(name: str) -> str:
    """Shortens a run's id to its start, which commands accept too."""
    return name[:12] if is_run(name) else name


def teammate(member: Member, managed: manager.AgentRow | None, *, transcript: bool) -> Teammate:
    entry = member.entry
    presence = member.presence or Presence(
        card=Card(entry.id, entry.name, entry.kind), status="offline", ts=entry.enrolled_at
    )
    state, since, cause = health(member)
    return Teammate(
        key=entry.id,
        name=entry.name,
        kind=line(entry.kind, 40),
        role=entry.role,
        description=line(entry.description),
        tags=line(", ".join(entry.tags)),
        status=member.status,
        health=state,
        since=_moment(since if cause else presence.status_since, presence.ts),
        activity="" if state == "offline" else line(presence.activity),
        cause=cause,
        host=line(presence.card.meta.get("host"), 40),
        model=line(presence.card.meta.get("model"), 80),
        channels=entry.channels,
        unread=presence.unread,
        managed=bool(entry.held_by and entry.parent),
        paused=entry.paused_at is not None,
        transcript=f"#{transcript_channel(entry.name)}" if transcript else None,
        process=managed.state if managed else None,
        resumable=bool(managed and managed.state == "stopped" and not managed.in_run),
        stuck=line(managed.stuck) if managed and managed.stuck and state == "offline" else None,
        tree=f"{managed.manager} {managed.worktree}" if managed and managed.worktree else None,
    )


def _moment(claimed: float | None, latest: int) -> int | None:
    """Bounds a timestamp, since a peer may claim any number as a time."""
    return None if claimed is None else int(max(0, min(claimed, latest)))


def thread_key(one: str, other: str) -> str:
    return " ".join(sorted((one, other), key=lambda end: (end.startswith("@"), end)))


def post(message: Message, reader: str, stored_by: int, most: int = limits.VIEW_CHARS) -> Post:
    """Makes a message's row. `message` is under its sender's true name, and `reader` names a DM's recipient."""
    text, sender = without_framing(message), message.sender
    shown = for_terminal(text[:most])
    return Post(
        key=digest(f"{sender.id} {message.id} {message.ts} {message.target} {shown}", 16),
        id=line(message.id),
        ts=_moment(message.ts or stored_by, stored_by) or stored_by,
        kind="run" if is_run(sender.name) and message.kind == "dm" else message.kind,
        place=f"#{message.channel}" if message.channel else thread_key(sender.id, message.target),
        sender=short(sender.name),
        sender_id=sender.id,
        to=f"#{message.channel}" if message.channel else reader,
        to_id=f"#{message.channel}" if message.channel else message.target,
        text=shown,
        cut=max(0, len(text) - most),
        mentions=tuple(line(name).lower() for name in message.mentions[: limits.MENTIONS]),
    )


def receipt(found: Receipt) -> PostReceipt:
    key = f"{found.id} {found.to.lower()}" if found.kind == "mention" else found.id
    return PostReceipt(key=key, receipt=found, sender=short(found.sender))


def usage(row: UsageRow) -> UsageView:
    unpriced = " and more" if row.unpriced_tokens and row.cost_usd is not None else ""
    return UsageView(
        key=row.name,
        title=line(row.title or row.model),
        tokens="unknown" if row.tokens is None else f"{row.tokens:,}",
        cost=money(row.cost_usd, estimated=row.estimated) + unpriced,
        context=context_fullness(row),
    )
