"""Reading and sending mail."""

from typing import Annotated, Literal

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire import limits
from cotal.wire.durations import ms_from_now
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft
from cotal.wire.text import plural

_NOTES_ROOM = 1_000


class InboxArguments(Arguments, frozen=True):
    peek: Annotated[bool, "Show without clearing"] = False


@tool("Read waiting mail: DMs and role requests first, then channels. Clears only what it returns.", core=True)
async def inbox(call: Call, args: InboxArguments) -> str:
    return await _read(call, peek=args.peek, only_deferred=False)


@tool("Read chatter held back by a quiet channel or by focus. Other mail reaches you by itself.", core=True)
async def inbox_(call: Call, args: Arguments) -> str:
    return await _read(call, peek=False, only_deferred=True)


async def _read(call: Call, *, peek: bool, only_deferred: bool) -> str:
    peer, notes = call.peer, []
    mailbox = (await peer.ready()).mailbox
    try:
        await mailbox.catch_up(asking=not only_deferred)
        if gone := await mailbox.recall():
            channels = ", ".join(f"#{channel[:60]}" for channel in gone[:5])
            notes.append(f"Some chatter on {channels} cannot be recalled: it rolled off, or the channel limits replay.")
    except CotalError as error:
        notes.append(f"More may be waiting. {error}")
    if issue := peer.current_issue:
        notes.append(f"More may be waiting. {issue}")
    if mailbox.has_more_to_recall:
        notes.append("More chatter is held on its channels: call cotal_inbox again.")
    if mailbox.role_backlog and not only_deferred:
        notes.append(f"{plural(mailbox.role_backlog, 'more request')} for your role: each call takes one.")
    size = min(limits.INBOX_BYTES - _NOTES_ROOM, call.session.result_bytes)
    page = peer.pull(size, peek=peek, only_deferred=only_deferred)
    if page and not peek:
        call.pages.append(page)
    return "\n".join([page.text if page else "No new messages.", *dict.fromkeys(notes)])


class SendArguments(Arguments, frozen=True):
    text: str
    channel: Annotated[str | None, "Default: your first"] = None
    mentions: Annotated[tuple[str, ...], "Names to wake; @name in text does not"] = ()


@tool("Post to everyone on a channel.", core=True)
async def send(call: Call, args: SendArguments) -> str:
    return (await call.peer.send(Draft("channel", args.channel or "", args.text, mentions=args.mentions))).line


class DmArguments(Arguments, frozen=True):
    to: str
    text: str
    reply_to: Annotated[str | None, "Default: their open message"] = None
    mode: Annotated[
        Literal["task", "fyi"] | None,
        "task: you want a result. fyi: wakes nobody",
    ] = None
    expires: Annotated[str | None, "Drop it if unread after e.g. 10m"] = None


@tool("Message one peer privately. It wakes them, or waits for them.", core=True)
async def dm(call: Call, args: DmArguments) -> str:
    draft = Draft(
        "dm",
        args.to,
        args.text,
        args.reply_to,
        wake=args.mode != "fyi",
        wants_reply=args.mode == "task",
        expires_at=ms_from_now(args.expires),
        choose_with="replyTo",
    )
    sent = await call.peer.send(draft)
    return "\n".join(filter(None, (sent.line, sent.next_step, f"Id: {sent.id}")))


class AnycastArguments(Arguments, frozen=True):
    role: Annotated[str, "Without @"]
    text: str


@tool("Queue a request for any one free holder of a role. The answer, or why none came, arrives as mail.")
async def anycast(call: Call, args: AnycastArguments) -> str:
    sent = await call.peer.send(Draft("anycast", args.role, args.text))
    return f"{sent.line}\nId: {sent.id}"
