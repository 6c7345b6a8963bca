"""Stopping agents from spending, and letting them go on."""

from argparse import ArgumentParser, Namespace

from cotal.cli.output import add_json, each, note, say, say_json
from cotal.cli.target import add_names, login_for, names_from
from cotal.features.pause import contract
from cotal.features.pause.client import set_paused
from cotal.mesh.client import Client, connect
from cotal.wire import control
from cotal.wire.authority import is_operator
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.health import health
from cotal.wire.text import plural


def pause_arguments(parser: ArgumentParser) -> None:
    add_names(parser, "pause")
    add_json(parser)


async def pause(args: Namespace) -> None:
    """Nothing wakes a paused agent, a busy one stops at its next tool boundary, and its mail is kept.

    With --all, workflow runs start no further agent, turn, command or landing.

    example: cotal pause --all
    """
    await _apply(args, paused=True)


def unpause_arguments(parser: ArgumentParser) -> None:
    add_names(parser, "unpause")
    add_json(parser)


async def unpause(args: Namespace) -> None:
    """A turn that the pause stopped goes on, and waiting mail is shown.

    example: cotal unpause reviewer
    """
    await _apply(args, paused=False)


async def _apply(args: Namespace, *, paused: bool) -> None:
    request = contract.PauseRequest(names=names_from(args, "pause" if paused else "unpause"), all=args.all)
    async with connect(login_for(args)) as client:
        report, summary = await set_paused(client, request, paused=paused)
    say_json(report.agents) if args.json else say(summary)


def wake_arguments(parser: ArgumentParser) -> None:
    add_names(parser, "wake")
    parser.add_argument("--failed", action="store_true", help="wake those whose last turn or wake failed")


async def wake(args: Namespace) -> int:
    """Continues a turn that died, releases wakes that loop control holds, and tries at once what waits for a retry.

    example: cotal wake --failed
    """
    if bool(args.name) + args.all + args.failed != 1:
        raise CotalError("Name the agents to wake, or pass one of --all and --failed.")
    async with connect(login_for(args)) as client:
        if not is_operator(await client.directory.me()):
            raise CotalError("Only the operator can release an agent's wakes.", "permission-denied")
        entries = [await client.directory.addressee(name) for name in dict.fromkeys(args.name)] or [
            row.entry
            for row in await client.directory.roster()
            if row.entry.kind == "agent" and row.status != "offline" and (args.all or health(row).state == "failed")
        ]
        if not entries:
            note("No agent has failed." if args.failed else "No agent is present.")
        return await each(_wake(client, entry) for entry in entries)


async def _wake(client: Client, entry: Principal) -> None:
    try:
        woken = await client.call(control.WAKE, Nothing(), instance=entry.id)
    except CotalError as error:
        raise CotalError(f"{entry.name} did not respond: `cotal doctor {entry.name}` says why.", error.code) from None
    if entry.paused_at:
        say(f"{entry.name} is paused, and goes on after `cotal unpause {entry.name}`.")
    elif woken.released:
        say(f"Released {plural(woken.released, 'held message')} for {entry.name}.")
    elif woken.continued:
        say(f"{entry.name} is continuing the turn that failed.")
    else:
        say(f"No wakes of {entry.name} were held. It has {plural(woken.unread, 'unread message')}.")
