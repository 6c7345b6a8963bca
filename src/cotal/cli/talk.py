"""A person's side of a conversation: who is there, sending, and reading the answers."""

import contextlib
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator

from cotal.cli.output import add_json, check_stdout_is_open, message_json, note, say, say_json, say_message, say_table
from cotal.cli.target import add_target, in_agent_shell, login_for
from cotal.mesh import sending
from cotal.mesh.client import connect
from cotal.system.locks import pid_file, running_pid
from cotal.wire.directory import Member
from cotal.wire.durations import ms_from_now, now_ms
from cotal.wire.errors import CotalError
from cotal.wire.health import health, remarks
from cotal.wire.login import Login
from cotal.wire.messages import Draft, Kind
from cotal.workspace.files import make_private_folder, read_stream
from cotal.workspace.project import cotal_home

_KINDS: dict[str, Kind] = {"dm": "dm", "msg": "channel", "ask": "anycast"}


def roster_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also list those who are offline")
    add_json(parser)
    add_target(parser)


def member_json(row: Member) -> dict[str, object]:
    entry, presence = row.entry, row.presence
    identity = {"name": entry.name, "role": entry.role, "status": row.status, "id": entry.id, "kind": entry.kind}
    if presence is None:
        return dict(identity)
    return {
        **identity,
        "description": entry.description,
        "tags": entry.tags,
        "activity": presence.activity,
        "attention": presence.attention,
        "channelModes": presence.channel_modes,
        "fault": presence.fault,
        "health": health(row).state,
        "healthSince": health(row).since,
        "unread": presence.unread,
        "unreadSince": presence.unread_since,
        "meta": presence.card.meta,
        "statusSince": presence.status_since,
        "version": presence.version,
        "lastSeen": presence.ts,
    }


def say_roster(rows: list[Member]) -> None:
    now = now_ms()
    cells = [(row.entry.name, row.entry.role or "-", row.status, "; ".join(remarks(row, now))) for row in rows]
    say_table(("NAME", "ROLE", "STATUS", "DETAIL"), cells)


async def roster(args: Namespace) -> None:
    """example: cotal roster --all"""
    async with connect(login_for(args)) as client:
        rows = [row for row in await client.roster() if args.all or row.status != "offline"]
    if args.json:
        say_json([member_json(row) for row in rows])
    elif rows:
        say_roster(rows)
    else:
        note("Nobody is present: start an agent with `cotal spawn`.")


def send_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("kind", choices=tuple(_KINDS), help="to a peer, a channel or any holder of a role")
    parser.add_argument("target", help="the peer's name, the channel or the role")
    parser.add_argument("text", help="the message; - reads it from stdin")
    parser.add_argument(
        "--mention", action="append", default=[], metavar="NAME", help="wake this reader of the channel"
    )
    parser.add_argument(
        "--reply-to", metavar="ID", help="the message that this answers, or none (default: a question that you read)"
    )
    parser.add_argument("--no-wake", action="store_true", help="let it wait for the reader's next turn")
    parser.add_argument("--want-reply", action="store_true", help="for a DM: be told if the reader stops without one")
    parser.add_argument("--expires", metavar="DURATION", help="do not show it after this long, such as 10m")
    add_json(parser)
    add_target(parser, acts=True)


def message_text(argument: str) -> str:
    return read_stream(sys.stdin.buffer, "The message on stdin").rstrip("\n") if argument == "-" else argument


async def send(args: Namespace) -> None:
    """examples:
    cotal send dm ann "Please review the parser"
    cotal send msg general "Freeze at noon" --mention ann
    git diff | cotal send ask reviewer -
    """
    if args.mention and args.kind != "msg":
        raise CotalError("--mention belongs to a channel post: use it with `cotal send msg`.")
    if args.want_reply and args.kind == "msg":
        raise CotalError("--want-reply needs one reader: use it with `cotal send dm`.")
    draft = Draft(
        _KINDS[args.kind],
        args.target,
        message_text(args.text),
        reply_to=args.reply_to,
        mentions=tuple(args.mention),
        wake=not args.no_wake,
        wants_reply=args.want_reply or None,
        expires_at=ms_from_now(args.expires),
        choose_with="--reply-to",
    )
    async with connect(login_for(args)) as client:
        sent = await sending.send(client, draft)
    say_json({"id": sent.id, "seq": sent.seq, "receipt": sent.line}) if args.json else say(sent.line)


def inbox_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--peek", action="store_true", help="show the first of it without marking it as read")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing mail as it arrives")
    parser.add_argument("--json", action="store_true", help="print a JSON list, or with --follow a record a line")
    add_target(parser, acts=True)


@contextlib.asynccontextmanager
async def _only_reader(login: Login, *, stays: bool) -> AsyncIterator[None]:
    """Refuses to read a mailbox that is being followed, since a second reader would end the first."""
    file = cotal_home() / "following" / f"{login.space}.{login.id}.pid"
    if pid := running_pid(file):
        raise CotalError(
            f"`cotal inbox --follow` (pid {pid}) is printing this mail as it comes: read it there, or end that first.",
            "conflict",
        )
    with contextlib.ExitStack() as stack:
        if stays:
            make_private_folder(file.parent)
            stack.enter_context(pid_file(file))
        yield


async def inbox(args: Namespace) -> None:
    """example: cotal inbox --follow"""
    from cotal.agent.identity import Identity
    from cotal.agent.peer import Peer

    if in_agent_shell() and not args.creds:
        raise CotalError("An agent's mail goes to its own model: use the cotal_inbox tool.", "permission-denied")
    if args.peek and args.follow:
        raise CotalError("--follow marks mail as read, so it cannot go with --peek.")
    check_stdout_is_open()
    login, listed, count = login_for(args), args.json and not args.follow, 0
    async with (
        _only_reader(login, stays=args.follow),
        Peer(Identity.of(login), visible=False) as peer,
    ):
        while True:
            await (await peer.ready()).mailbox.catch_up(asking=True)
            before = count
            while mail := peer.take():
                if listed:
                    print("," if count else "[", end="")
                say_json(message_json(mail.message)) if args.json else say_message(mail.message, with_id=True)
                count += 1
                if not args.peek:
                    peer.mark_read(mail)
            if args.follow and count == before:
                await peer.next_change()
            elif args.peek or count == before:
                break
        if left := peer.unread - count if args.peek else 0:
            note(f"{left:,} more are waiting.")
    if listed:
        say("]" if count else "[]")
    elif not count:
        note("No new messages.")
