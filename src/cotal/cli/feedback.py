"""Sending feedback, and running the server that takes it in."""

from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import get_args

from cotal.cli.output import say
from cotal.cli.target import add_target, login_for
from cotal.feedback.report import FeedbackReport, Kind, Severity
from cotal.feedback.sending import submit
from cotal.system.ports import listen_on
from cotal.wire.authority import is_agent
from cotal.wire.channels import allows, check_channel
from cotal.wire.errors import CotalError
from cotal.workspace.project import PROJECT_FOLDER, find_root

_TEXTS = {
    "details": "all that the summary leaves out",
    "area": "the command, tool or host concerned",
    "repro": "the steps that bring it about",
    "expected": "what should have happened",
    "actual": "what happened",
    "diagnostics": "versions and log lines, without secrets",
    "email": "where to reach you",
}


def feedback_arguments(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("summary", nargs="?", help="the feedback, in one line")
    what.add_argument("--keys", type=Path, metavar="FILE", help="run an intake for the testers in this file")
    report = parser.add_argument_group("a report")
    report.add_argument("--type", choices=get_args(Kind), default="other")
    report.add_argument("--severity", choices=get_args(Severity))
    for name, meaning in _TEXTS.items():
        report.add_argument(f"--{name}", metavar="TEXT", help=meaning)
    intake = parser.add_argument_group("an intake, which also needs --creds")
    intake.add_argument("--channel", default="feedback", help="where to announce reports (default: feedback)")
    intake.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    intake.add_argument("--port", type=int, default=8787, help="default: 8787")
    intake.add_argument("--store", type=Path, metavar="FILE", help="default: .cotal/feedback/feedback.jsonl")
    add_target(parser)


def feedback(args: Namespace) -> Awaitable[None] | None:
    """A report goes to $COTAL_FEEDBACK_URL if that is set, and otherwise into a file on this machine.

    example: cotal feedback "attach loses the last line" --type bug
    """
    if args.keys:
        return _run_intake(args)
    texts = {name: getattr(args, name) for name in _TEXTS}
    say(submit(FeedbackReport("human", args.type, args.summary, severity=args.severity, **texts)))
    return None


async def _run_intake(args: Namespace) -> None:
    import uvicorn

    from cotal.feedback import intake
    from cotal.mesh.client import connect
    from cotal.mesh.outbox import Outbox

    intake.load_keys(args.keys)
    channel = check_channel(args.channel.removeprefix("#"))
    if not 0 <= args.port < 65536:
        raise CotalError(f"{args.port} is not a port: use 1 to 65535, or 0 for any.")
    store = args.store or find_root(Path.cwd()) / PROJECT_FOLDER / "feedback" / "feedback.jsonl"
    async with connect(login_for(args)) as client:
        me = await client.directory.me()
        if not is_agent(me) or not allows(me.rights.post, channel):  # testers must not speak as the operator
            raise CotalError(
                f"The intake needs an agent's credential that may post to #{channel}: pass --creds the file from "
                f"`cotal mint feedback-intake --allow-publish {channel}`.",
                "permission-denied",
            )
        app = intake.application(args.keys, store, partial(Outbox(client, me).post, channel))
        with listen_on(args.host, args.port) as listener:
            say(f"Taking feedback at http://{args.host}:{listener.getsockname()[1]}{intake.PATH} into {store}")
            await uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")).serve([listener])
