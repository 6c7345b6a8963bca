"""Who is editing which files."""

from argparse import ArgumentParser, Namespace

from cotal.cli.output import add_json, say_list
from cotal.cli.target import add_target, login_for
from cotal.features.claims.contract import LIST, ClaimRequest
from cotal.mesh.client import connect
from cotal.wire.authority import is_operator
from cotal.wire.durations import now_ms, time_since, time_until
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line


def claims_arguments(parser: ArgumentParser) -> None:
    add_json(parser)
    add_target(parser)


async def claims(args: Namespace) -> None:
    """example: cotal claims"""
    async with connect(login_for(args)) as client:
        if not is_operator(await client.directory.me()):
            raise CotalError("This lists every machine's claims: an agent uses cotal_claim.", "permission-denied")
        claims, now = (await client.call(LIST, ClaimRequest())).claims, now_ms()
    cells = [(c.holder, time_since(c.since, now), time_until(c.until, now), one_line(c.path, 500)) for c in claims]
    say_list(args.json, claims, ("HOLDER", "HELD", "LEFT", "PATH"), cells, "No file is claimed.")
