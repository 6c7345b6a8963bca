"""Describing and calling endpoints."""

from argparse import ArgumentParser, Namespace

from cotal.cli.output import add_json, say, say_json
from cotal.cli.talk import message_text
from cotal.cli.target import add_target, login_for
from cotal.features.endpoints import client as invoking
from cotal.mesh.client import Client, connect
from cotal.wire.durations import parse_duration
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.workspace.documents import parse_json


def _add_endpoint(parser: ArgumentParser) -> None:
    parser.add_argument("endpoint", help="manager, registry, or a name such as com.example.orders")
    parser.add_argument("--on", metavar="INSTANCE", help="the name or id of one server (default: any)")


async def _instance(client: Client, args: Namespace) -> str | None:
    if args.on is None:
        return None
    if (entry := await client.directory.by_name(args.on)) is None:
        raise CotalError(f"No server is named {quote(args.on)}: see `cotal roster`.", "not-found")
    return entry.id


def describe_arguments(parser: ArgumentParser) -> None:
    _add_endpoint(parser)
    add_json(parser)
    add_target(parser)


async def describe(args: Namespace) -> None:
    """With --json it also gives each reply's schema, and the digests.

    example: cotal describe registry
    """
    async with connect(login_for(args)) as client:
        described = await invoking.describe(client, args.endpoint, instance=await _instance(client, args))
    say_json(invoking.outline(described)) if args.json else say(invoking.listing(described))


def invoke_arguments(parser: ArgumentParser) -> None:
    _add_endpoint(parser)
    parser.add_argument("command", help="one that `cotal describe` lists")
    parser.add_argument("--args", default="{}", metavar="JSON", help="the arguments, as an object; - reads stdin")
    parser.add_argument("--timeout", metavar="DURATION", help="how long to wait for the reply (default: 30s)")
    parser.add_argument("--json", action="store_true", help="the reply is JSON in any case")
    add_target(parser, acts=True)


async def invoke(args: Namespace) -> None:
    """A failure gives its outcome: not-executed is safe to repeat, and unknown may have run.

    example: cotal invoke com.example.orders place --args '{"item": "tea"}'
    """
    given = parse_json(message_text(args.args), "--args").data
    timeout = parse_duration(args.timeout) if args.timeout else None
    async with connect(login_for(args)) as client:
        try:
            instance = await _instance(client, args)
            reply = await invoking.invoke(
                client, args.endpoint, args.command, given, instance=instance, timeout=timeout
            )
        except CotalError as error:
            raise invoking.explained(error) from None
    say_json(reply)
