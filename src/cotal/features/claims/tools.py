"""Claiming files ahead of an edit."""

from typing import Annotated

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire.durations import now_ms, parse_duration
from cotal.wire.errors import CotalError
from cotal.wire.text import plural

_LISTED = 50


class ClaimArguments(Arguments, frozen=True):
    paths: Annotated[tuple[str, ...], "Files or folders. Omit to list all claims, or to release all yours"] = ()
    release: bool = False
    duration: Annotated[str, "Default 30m"] = "30m"


@tool("Claim files you plan to edit: a peer about to write one is warned. Your edits also claim by themselves.")
async def claim(call: Call, args: ClaimArguments) -> str:
    from cotal.features.claims.client import in_the_way, place, project_folder, project_place
    from cotal.features.claims.contract import LIST, RELEASE, TAKE, ClaimRequest, claim_line

    wanted = ClaimRequest(places=tuple(map(project_place, args.paths)), seconds=parse_duration(args.duration))
    client = await call.peer.client()
    if args.release:
        return f"Released {plural(len((await client.call(RELEASE, wanted)).claims), 'claim')}."
    if not args.paths:
        claims = (await client.call(LIST, ClaimRequest(places=(place(str(project_folder())),)))).claims
        lines = [f"- {claim_line(found, now_ms())}" for found in claims[:_LISTED]]
        rest = [f"And {len(claims) - _LISTED:,} more."] if len(claims) > _LISTED else []
        return "\n".join(lines + rest) or "Nothing in this project is claimed."
    if claims := (await client.call(TAKE, wanted)).claims:
        raise CotalError(f"Nothing was claimed: {in_the_way(claims)}", "conflict")
    return f"Claimed {plural(len(wanted.places), 'path')} for {args.duration}."


TOOLS = [claim]
