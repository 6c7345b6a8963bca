"""Watching the team from a terminal."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from cotal.cli.output import say
from cotal.cli.target import add_target, login_for, only_reading
from cotal.views.controller import Controller
from cotal.views.plain import printer
from cotal.views.watcher import Watcher, viewer_folder, watch
from cotal.wire.errors import CotalError
from cotal.workspace.children import python_module


def console_arguments(parser: ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--plain", action="store_true", help="print a line for each event, as it does into a pipe")
    how.add_argument("--json", action="store_true", help="print a JSON record for each event")
    add_target(parser, acts=True)


async def console(args: Namespace) -> None:
    """It shows who needs you first, and stays off the roster. With an observer's --creds it is read-only.

    example: cotal console --plain | tee team.log
    """
    plain = args.plain or args.json or not in_terminal()
    if plain:
        only_reading(args)
    async with watch(login_for(args)) as watcher:
        if plain:
            return await print_events(watcher, as_json=args.json)
        flags = {"space": watcher.model.connection.space, "creds": args.creds, "server": args.server}
        return await show_console(watcher, [f"--{flag}={value}" for flag, value in flags.items() if value])


def in_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


async def print_events(watcher: Watcher, *, as_json: bool = False) -> None:
    """Prints a line for each event, until it is cancelled or its reader has gone."""
    broken = asyncio.Queue[OSError]()

    def write(line: str) -> None:
        try:
            say(line)
        except OSError as error:
            broken.put_nowait(error)

    with watcher.model.listening(printer(write, as_json=as_json), replay=True):
        raise await broken.get()


async def show_console(watcher: Watcher, target: Sequence[str]) -> None:
    """Runs the console. `target` holds the flags that lead another command to the same mesh."""
    from cotal.views.console.app import Console

    async def attach(agent: str) -> int:
        command = python_module("cotal", "attach", agent, "--as-operator", *target)
        return await (await asyncio.create_subprocess_exec(*command)).wait()

    console = Console(Controller(watcher), attach, viewer_folder(watcher.client.link.login) / "drafts.json")
    await console.run_async()
    if console.return_code:
        raise CotalError("The console failed on the fault in Cotal shown above: `cotal console --plain` still works.")
