"""Reading, following and clearing past messages."""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from msgspec.structs import replace

from cotal.cli.output import message_json, note, progress, say, say_json, say_message
from cotal.cli.target import add_target, login_for, only_reading
from cotal.mesh.client import Client, connect
from cotal.mesh.feed import watch_streams
from cotal.wire import limits, registry
from cotal.wire.authority import is_agent
from cotal.wire.durations import ms_from_now
from cotal.wire.errors import CotalError
from cotal.wire.messages import Posted
from cotal.wire.names import quote
from cotal.wire.subjects import Stream, stream_of
from cotal.wire.text import plural


def history_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("channel", nargs="?", default=">", help="a channel or pattern (default: all), or `clear`")
    parser.add_argument("--dms", action="store_true", help="DMs and role requests instead; with `clear`, those too")
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="how many of the newest (default: 50)")
    parser.add_argument("--since", metavar="DURATION", help="only this far back, such as 2h")
    parser.add_argument("--from", dest="sender", metavar="NAME", help="only from this sender")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing new messages")
    parser.add_argument("--force", "--yes", action="store_true", help="confirm `clear`")
    parser.add_argument("--json", action="store_true", help="print a JSON list, or with --follow a record a line")
    add_target(parser, acts=True)


async def history(args: Namespace) -> None:
    """For a channel that is named clear, write '#clear'.

    examples:
    cotal history general --since 2h --follow
    cotal history clear --force
    """
    if args.channel == "clear":
        return await _clear(args)
    since = ms_from_now(args.since or None, -1)
    query = registry.HistoryQuery(channel=args.channel.removeprefix("#"), dms=args.dms, since=since)
    if not args.dms:  # channels are not private to the operator
        only_reading(args)
    async with connect(login_for(args)) as client:
        if args.sender:
            if (sender := await client.directory.by_name(args.sender)) is None:
                raise CotalError(f"No peer is named {quote(args.sender)}: see `cotal roster --all`.", "not-found")
            query = replace(query, sender=sender.id)
        return None if await show_history(client, query, args) else note("No messages.")


async def show_history(client: Client, query: registry.HistoryQuery, args: Namespace) -> bool:
    """Prints messages as --limit, --follow and --json say. Returns whether it printed anything."""
    if args.limit < 1:
        raise CotalError("--limit takes a number from 1 up.")
    posts = await _newest(client, query, args.limit)
    if args.json and not args.follow:
        say_json([message_json(post.message, seq=post.seq) for post in posts])
        return True
    names: dict[str, str] = {}
    await _show(client, posts, names, as_json=args.json)
    if args.follow:
        await _follow(client, replace(query, after=posts[-1].seq if posts else 0), names, as_json=args.json)
    return bool(posts)


async def _newest(client: Client, query: registry.HistoryQuery, count: int) -> list[Posted]:
    newest_first: list[Posted] = []
    while len(newest_first) < count:
        before = newest_first[-1].seq if newest_first else None
        page = await client.call(registry.HISTORY, replace(query, before=before, limit=count - len(newest_first)))
        newest_first += reversed(page.posts)
        if not page.more:
            break
    return newest_first[::-1]


async def _show(client: Client, posts: Sequence[Posted], names: dict[str, str], *, as_json: bool) -> None:
    for post in posts:
        if (to := post.message.to or "") and to not in names:
            names[to] = entry.name if (entry := await client.directory.by_id(to)) else to
        say_json(message_json(post.message, seq=post.seq)) if as_json else say_message(post.message, names.get(to, ""))


async def _follow(client: Client, query: registry.HistoryQuery, names: dict[str, str], *, as_json: bool) -> None:
    if is_agent(await client.directory.me()):
        raise CotalError("An agent follows a channel by joining it: --follow is for operators and observers.")
    streams = [Stream.DM, Stream.ROLE] if query.dms else [stream_of(query.channel)]
    async with watch_streams(client.link, streams) as changed:
        while True:
            changed.clear()
            try:
                page = await client.call(registry.HISTORY, replace(query, limit=limits.HISTORY_PAGE))
            except CotalError as error:
                note(f"{error} Trying again.")
                await asyncio.sleep(2)
                continue
            await _show(client, page.posts, names, as_json=as_json)
            query = replace(query, after=page.posts[-1].seq) if page.posts else query
            if not page.more:
                await changed.wait()
                await asyncio.sleep(0.02)  # the archive stores a DM a moment after its queue does


async def _clear(args: Namespace) -> None:
    login = login_for(args)
    if not args.force:
        what = "channel posts, transcripts and the record of DMs" if args.dms else "channel posts and transcripts"
        raise CotalError(f"This deletes all {what} in {login.space} for good: add --force to go ahead.")
    async with connect(login) as client:
        with progress("Clearing"):
            cleared = await client.call(registry.CLEAR_HISTORY, registry.Clear(dms=args.dms))
    say(f"Cleared {plural(cleared.messages, 'message')}. Unread DMs and role requests are kept.")
