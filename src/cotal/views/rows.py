"""What the views show, as rows. The text in them is other people's: short, free of control sequences, never markup."""

from typing import Literal

from msgspec import Struct

from cotal.features.receipts.contract import Receipt, Stuck
from cotal.wire import limits
from cotal.wire.channels import transcript_channel
from cotal.wire.directory import Member
from cotal.wire.health import State, health
from cotal.wire.messages import Kind, Message
from cotal.wire.names import digest
from cotal.wire.presence import Status
from cotal.wire.runs import Question, RunRow, is_run, without_framing
from cotal.wire.text import for_terminal, one_line, plural

NeedKind = Literal["blocked", "checkpoint", "mail", "failed", "held", "stalled", "stuck"]


class Row(Struct, frozen=True, kw_only=True, rename="camel"):
    key: str


class MeshStatus(Row, frozen=True, kw_only=True):
    space: str
    me: str  # a name
    acts: bool  # False for an observer
    stale: str | None = None  # why what is shown may be out of date


class Teammate(Row, frozen=True, kw_only=True):
    """Its key is its id."""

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


class Post(Row, frozen=True, kw_only=True):
    """A place is `#channel`, or the two ends of a thread with a space between: ids, or an id and `@role`."""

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


class Place(Row, frozen=True, kw_only=True):
    """A channel or a thread."""

    title: str
    about: str = ""  # a channel's description, or a thread's last words
    messages: int = 0
    ts: int = 0
    write_to: str = ""  # where the operator's words go from here


class Need(Row, frozen=True, kw_only=True):
    kind: NeedKind
    who: str
    what: str
    since: int
    agent: str | None = None  # an id
    place: str | None = None
    run: str | None = None
    question: Question | None = None
    mail: tuple[str, ...] = ()  # ids


class RunView(Row, frozen=True, kw_only=True):
    run: RunRow
    revision: int = 0


class PostReceipt(Row, frozen=True, kw_only=True):
    """Its key is the message's id."""

    receipt: Receipt
    sender: str  # as a post gives it


class Transcript(Row, frozen=True, kw_only=True):
    """Says that a transcript has grown. Its words are read only when somebody opens it."""

    seq: int


def line(text: str | None, most: int = limits.ACTIVITY_CHARS) -> str:
    return one_line(text or "", most, for_terminal)


def short(name: str) -> str:
    """A run goes by the start of its id, which commands accept too."""
    return name[:12] if is_run(name) else name


def teammate(member: Member, *, transcript: bool) -> Teammate:
    entry, presence = member.entry, member.presence
    assert presence, "only those who have joined are shown"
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
    )


def _moment(claimed: float | None, latest: int) -> int | None:
    """A peer may claim any number as a time."""
    return None if claimed is None else int(max(0, min(claimed, latest)))


def thread_key(one: str, other: str) -> str:
    return " ".join(sorted((one, other), key=lambda end: (end.startswith("@"), end)))


def post(message: Message, reader: str, stored_by: int) -> Post:
    """`message` is under its sender's true name, and `reader` names a DM's recipient."""
    text, sender = without_framing(message), message.sender
    shown = for_terminal(text[: limits.VIEW_CHARS])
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
        cut=max(0, len(text) - limits.VIEW_CHARS),
    )


def need_of_teammate(who: Teammate) -> Need | None:
    match who.health:
        case "blocked" | "failed" | "held" | "stalled" as kind:
            what = (who.activity or "approval or input") if kind == "blocked" else who.cause or kind
            return Need(key=f"agent {who.key}", kind=kind, who=who.name, what=what, since=who.since or 0, agent=who.key)
    return None


def need_of_question(run: RunRow, question: Question, since: int) -> Need:
    return Need(
        key=f"run {run.run_id} {question.step}",
        kind="checkpoint",
        who=line(run.file.rpartition("/")[2], 60),
        what=line(question.asks),
        since=since,
        run=run.run_id,
        question=question,
    )


def need_of_stuck(stuck: Stuck, reader: str | None) -> Need:
    return Need(
        key=f"stuck {stuck.sender}/{stuck.to}",
        kind="stuck",
        who=stuck.to,
        what=f"{plural(stuck.count, 'message')} from {short(stuck.sender)} unread: {line(stuck.cause)}",
        since=stuck.sent,
        agent=reader,
    )


def need_of_mail(unread: list[Receipt], newest: Post | None, thread: str | None) -> Need:
    """`unread` is one sender's, oldest first. The newest one's post may have left the model."""
    more = f" (and {len(unread) - 1:,} earlier)" if len(unread) > 1 else ""
    return Need(
        key=f"mail {unread[0].sender}" + (f" {unread[0].id}" if unread[0].awaited else ""),
        kind="mail",
        who=unread[0].sender,
        what=line(newest.text if newest else unread[-1].gist) + more,
        since=unread[0].sent,
        place=newest.place if newest else thread,
        mail=tuple(receipt.id for receipt in unread),
    )
