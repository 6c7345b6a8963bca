"""Asking and waiting, and seeing what became of mail."""

from argparse import ArgumentParser, Namespace

from cotal.agent import asking
from cotal.cli.output import (
    add_json,
    check_stdout_is_open,
    message_json,
    note,
    progress,
    say,
    say_json,
    say_list,
)
from cotal.cli.talk import message_text
from cotal.cli.target import add_target, login_for
from cotal.features.receipts import contract
from cotal.mesh.client import connect
from cotal.wire import limits
from cotal.wire.control import Question
from cotal.wire.durations import now_ms, parse_duration, time_since
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line


def ask_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("to", metavar="NAME|@ROLE", help="a peer, or any holder of a role")
    parser.add_argument("text", help="the question; - reads it from stdin")
    parser.add_argument("--timeout", default="5m", metavar="DURATION", help="how long to wait (default: 5m)")
    add_json(parser)
    add_target(parser, acts=True)


async def ask(args: Namespace) -> None:
    """Prints the answer. Without one it says why and exits with 1; a late answer goes to `cotal inbox`.

    examples:
    cotal ask ann "Which port does the test server use?"
    git diff | cotal ask @reviewer - --timeout 10m
    """
    check_stdout_is_open()
    question = Question(to=args.to, seconds=parse_duration(args.timeout), text=message_text(args.text))
    async with connect(login_for(args)) as client:
        with progress(f"Waiting up to {args.timeout} for {args.to} to answer"):
            async with asking.ask_as_command(client, question, note) as answer:
                say_json(message_json(answer)) if args.json else say(answer.text)


def receipts_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="one message's id")
    parser.add_argument("--to", metavar="NAME|@ROLE", help="only mail to this reader")
    parser.add_argument("--from", dest="sender", metavar="NAME", help="only mail from this sender")
    parser.add_argument("--stuck", action="store_true", help="only what has waited too long, by sender and reader")
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="how many of the newest (default: 50)")
    add_json(parser)
    add_target(parser, acts=True)


async def receipts(args: Namespace) -> None:
    """The operator sees everyone's mail, and an agent what it sent.

    examples:
    cotal receipts --to ann
    cotal receipts --stuck
    """
    if not 0 < args.limit <= limits.HISTORY_PAGE:
        raise CotalError(f"--limit takes a number from 1 to {limits.HISTORY_PAGE}.")
    if args.stuck and (args.id or args.sender):
        raise CotalError("--stuck lists mail by sender and reader: it goes only with --to.")
    async with connect(login_for(args)) as client:
        if args.stuck:
            return _say_stuck(
                (await client.call(contract.STUCK, contract.StuckQuery(to=args.to))).stuck, as_json=args.json
            )
        query = contract.ReceiptQuery(id=args.id, to=args.to, sender=args.sender, limit=args.limit)
        rows = (await client.call(contract.RECEIPTS, query)).receipts
    cells = [(one_line(r.id), r.sender, r.to, one_line(r.gist, 30), contract.standing(r, now_ms())) for r in rows]
    say_list(args.json, rows, ("ID", "FROM", "TO", "TEXT", "STATE"), cells, "No DMs, role requests or mentions.")
    if args.id and rows and rows[0].closing_words and not args.json:
        say(f"Its closing words:\n{rows[0].closing_words}".replace("\n", "\n    "))
    return None


def _say_stuck(rows: tuple[contract.Stuck, ...], *, as_json: bool) -> None:
    cells = [(r.sender, r.to, f"{r.count:,}", time_since(r.sent), r.cause) for r in rows]
    say_list(as_json, rows, ("FROM", "TO", "UNREAD", "WAITED", "CAUSE"), cells, "No mail is stuck.")
