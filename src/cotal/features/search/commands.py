"""Searching past messages."""

import time
from argparse import ArgumentParser, Namespace

from cotal.cli.output import add_json, note, say, say_json
from cotal.cli.target import add_target, login_for, only_reading
from cotal.features.search.contract import SEARCH, SearchQuery
from cotal.mesh.client import connect
from cotal.wire import limits
from cotal.wire.durations import ms_from_now
from cotal.wire.errors import CotalError


def search_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("query", nargs="+", help='words, "a phrase", prefix*, -without and OR')
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--channel", help="only this channel or pattern; name a transcript to search it")
    where.add_argument("--dms", action="store_true", help="only DMs and role requests")
    parser.add_argument("--from", dest="sender", metavar="NAME", help="only from this sender")
    parser.add_argument("--since", metavar="DURATION", help="only this far back, such as 2h")
    parser.add_argument("--limit", type=int, default=20, metavar="N", help="how many of the best (default: 20)")
    add_json(parser)
    add_target(parser, acts=True)


async def search(args: Namespace) -> None:
    """examples:
    cotal search flaky test --since 2d
    cotal search '"rate limit" -staging' --channel 'ops.>'
    """
    if not 0 < args.limit <= limits.SEARCH_HITS:
        raise CotalError(f"--limit takes a number from 1 to {limits.SEARCH_HITS}.")
    query = SearchQuery(
        text=" ".join(args.query).encode(errors="replace").decode(),
        channel=args.channel and args.channel.removeprefix("#"),
        dms=args.dms,
        sender=args.sender,
        since=ms_from_now(args.since, -1),
        limit=args.limit,
    )
    if args.channel:  # only DMs are private to the operator
        only_reading(args)
    async with connect(login_for(args)) as client:
        found = await client.call(SEARCH, query)
    if args.json:
        return say_json(found.hits)
    for hit in found.hits:
        say(
            f"[{time.strftime('%m-%d %H:%M:%S', time.localtime(hit.ts / 1000))}] {hit.sender} → {hit.to}: {hit.excerpt}"
        )
    if found.more or not found.hits:
        note("More match: narrow the query, or raise --limit." if found.more else "Nothing matches.")
    return None
