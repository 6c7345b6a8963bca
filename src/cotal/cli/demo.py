"""A first look at Cotal that needs no model, no key and no coding agent."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from importlib.resources import files

from cotal.cli.chat import read_line
from cotal.cli.console import in_terminal, print_events, show_console
from cotal.cli.output import note
from cotal.demo.stage import CARDS, temporary_mesh
from cotal.mesh.nursery import first_of
from cotal.system import signals
from cotal.views.controller import Controller
from cotal.views.watcher import Watcher, watch
from cotal.wire import registry, runs
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import Mesh

_PROGRAM = "export.cotal.js"
_BEAT_SECONDS = 1
_UNATTENDED_BEAT_SECONDS = 0.1


def demo_arguments(parser: ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--web", action="store_true", help="show it in the browser, and not in the console")
    how.add_argument("--plain", action="store_true", help="print a line for each event, and end with the workflow")
    parser.add_argument("--yes", action="store_true", help="approve the plan without asking")
    parser.add_argument("--no-open", action="store_true", help="with --web, only print the link")


def demo(args: Namespace) -> int:
    """Four scripted agents plan, build and review on a temporary mesh, and wait once for your approval.
    Nothing is left behind, and your own meshes are not touched.

    example: cotal demo --plain --yes
    """
    args.plain = args.plain or not (args.web or in_terminal())
    if args.plain and not (args.yes or sys.stdin.isatty()):
        raise CotalError("The demo stops for an approval, and there is no terminal to ask in: add --yes.")
    signals.terminate_as_interrupt()  # so that it cleans up as for Ctrl-C
    note("Starting a temporary mesh. Its agents are scripts, and no model is involved.")
    with temporary_mesh(_UNATTENDED_BEAT_SECONDS if args.plain and args.yes else _BEAT_SECONDS) as mesh:
        try:
            return asyncio.run(_play(mesh, args))
        finally:
            signals.ignore_stops()


async def _play(mesh: Mesh, args: Namespace) -> int:
    async with watch(mesh.login("operator")) as watcher:
        await watcher.client.call(registry.SET_CARDS, CARDS)
        source = files("cotal.demo").joinpath(_PROGRAM).read_text("utf-8")
        run = (await watcher.client.call(runs.START, runs.StartRun(source=source, file=_PROGRAM))).run_id
        if args.plain:
            return int(
                await first_of(print_events(watcher), _answer_and_wait(watcher, run, ask=not args.yes)) != "completed"
            )
        if args.yes:
            watcher.nursery.start(_answer_and_wait(watcher, run, ask=False))
        if args.web:
            from cotal.cli.web import show_dashboard

            await show_dashboard(watcher, None, opens=not args.no_open)
        else:
            await show_console(watcher, [f"--space={mesh.space}"])
    return 0


async def _answer_and_wait(watcher: Watcher, run: str, *, ask: bool) -> runs.State:
    """Answers the run's checkpoint, and gives the state that the run ends in."""
    model, changed, answered = watcher.model, asyncio.Event(), False
    with model.listening(lambda *_: changed.set()):
        while not ((row := model.runs.get(run)) and row.run.ended_at):
            question = next((need.question for need in model.needs if need.run == run), None)
            if question and not answered:
                answered = True
                if ask:
                    note("Approve the plan? [Y/n]")
                refused = ask and (await read_line() or "n").strip().lower().startswith("n")
                await Controller(watcher).approve(run, question.step, not refused)
            await changed.wait()
            changed.clear()
    return row.run.state
