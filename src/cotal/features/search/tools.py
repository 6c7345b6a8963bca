"""Searching past messages."""

from typing import Annotated

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire.durations import ms_from_now, time_since
from cotal.wire.text import attribute


class SearchArguments(Arguments, frozen=True):
    query: Annotated[str, 'Words, "a phrase", prefix*, -without, OR']
    channel: str | None = None
    sender: str | None = None
    since: Annotated[str | None, "How far back, e.g. 2h"] = None
    limit: int = 10


@tool("Search past posts that you may read, and your own DMs. Best match first.", read_only=True)
async def search(call: Call, args: SearchArguments) -> str:
    from cotal.features.search.contract import SEARCH, SearchQuery

    query = SearchQuery(
        text=args.query,
        channel=args.channel and args.channel.removeprefix("#"),
        sender=args.sender,
        since=ms_from_now(args.since, -1),
        limit=args.limit,
    )
    found = await call.peer.call(SEARCH, query)
    lines = [
        f'<channel source="cotal" from="{attribute(hit.sender)}" to="{attribute(hit.to)}" '
        f'age="{time_since(hit.ts)}" history="true">{hit.excerpt}</channel>'
        for hit in found.hits
    ]
    return "\n".join([*lines, *(["More match: narrow the query."] if found.more else [])]) or "Nothing matches."


TOOLS = [search]
