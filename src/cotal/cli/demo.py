"""A first look at Cotal that needs no model, no key and no coding agent."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cotal.cli.chat import read_line
from cotal.cli.console import in_terminal, print_events, show_console
from cotal.cli.output import note, say
from cotal.demo.project import REQUEST
from cotal.demo.stage import CARDS, temporary_mesh
from cotal.features.tasks.client import wait_for_task
from cotal.features.tasks.contract import ADD_TASKS, NewTask, Plan
from cotal.mesh.nursery import first_of
from cotal.system import signals
from cotal.views.controller import Controller
from cotal.views.needs import Need
from cotal.views.watcher import watch
from cotal.wire import registry
from cotal.wire.errors import CotalError
from cotal.workspace.git import Git
from cotal.workspace.meshes import Mesh

_BEAT_SECONDS = 1
_UNATTENDED_BEAT_SECONDS = 0.1


def demo_arguments(parser: ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--web", action="store_true", help="show it in the browser, and not in the console")
    how.add_argument("--plain", action="store_true", help="print a line for each event, and exit when the work is done")
    parser.add_argument("--yes", action="store_true", help="allow the command and the landings unasked")
    parser.add_argument("--no-open", action="store_true", help="with --web, only print the link")


def demo(args: Namespace) -> int:
    """Four scripted agents plan a feature as tasks, build it in worktrees of a scratch repository, and review it.
    You allow one command, read the diffs, and let them land.
    Nothing is left behind, and your own meshes are not touched.

    example: cotal demo --plain --yes
    """
    args.plain = args.plain or not (args.web or in_terminal())
    if args.plain and not (args.yes or sys.stdin.isatty()):
        raise CotalError("The demo stops for an approval, and there is no terminal to ask in: add --yes.")
    signals.terminate_as_interrupt()  # so that it cleans up as for Ctrl-C
    note("Starting a temporary mesh in a scratch repository. Its agents are scripts, and no model is involved.")
    with temporary_mesh(_UNATTENDED_BEAT_SECONDS if args.plain and args.yes else _BEAT_SECONDS) as mesh:
        try:
            return asyncio.run(_play(mesh, args))
        finally:
            signals.ignore_stops()


async def _play(mesh: Mesh, args: Namespace) -> int:
    async with watch(mesh.login("operator")) as watcher:
        controller, git = Controller(watcher), Git(Path(mesh.root))
        await watcher.client.call(registry.SET_CARDS, CARDS)
        await controller.start("planner")
        (task,) = (await watcher.client.call(ADD_TASKS, Plan(tasks=(NewTask(text=REQUEST, to="planner"),)))).tasks
        if args.plain:
            answering = _answer_requests(controller, git, ask=not args.yes)
            ended = await first_of(print_events(watcher), answering, wait_for_task(watcher.client, task.id))
            say(f"\n$ git log --graph main\n{git('log', '--graph', '--no-color', '--format=%h %s', 'main')}")
            return int(not ended or ended.state != "done")
        if args.yes:
            watcher.nursery.start(_answer_requests(controller, None, ask=False))
        if args.web:
            from cotal.cli.web import show_dashboard

            await show_dashboard(watcher, None, opens=not args.no_open)
        else:
            await show_console(watcher, [f"--space={mesh.space}"])
    return 0


async def _answer_requests(controller: Controller, git: Git | None, *, ask: bool) -> None:
    """Answers each request to run a command or to land, until it is cancelled. With `git` it prints each diff first."""
    requests = asyncio.Queue[Need]()

    def on_change(_: str, before: object, after: object) -> None:
        if before is None and isinstance(after, Need) and (after.approval or after.landing):
            requests.put_nowait(after)

    with controller.model.listening(on_change, replay=True):
        while True:
            need = await requests.get()
            if git and need.landing:
                say(git("diff", "--no-color", "--no-ext-diff", f"{need.landing.into}...{need.landing.tip}"))
            if ask:
                note(f"{need.who} asks: {need.what} Allow it? [Y/n]")
            refused = ask and (await read_line() or "n").strip().lower().startswith("n")
            try:
                await controller.decide(need.key, not refused)
            except CotalError as error:
                if error.code != "not-found":  # which means that it was answered in a view meanwhile
                    raise
