"""Running a further manager."""

import asyncio
import logging
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cotal.agent.identity import project_root
from cotal.cli.output import say
from cotal.cli.target import add_target, login_for
from cotal.manager.local import default_name, is_supervising, manager_name
from cotal.manager.runtimes import DEFAULT, find_runtime
from cotal.manager.service import run_manager
from cotal.mesh.client import connect
from cotal.system import signals
from cotal.wire.authority import is_manager
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.manager import WINDOWS
from cotal.wire.registry import Applicant
from cotal.wire.rights import Rights
from cotal.workspace.project import PROJECT_FOLDER, find_root


def supervise_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--runtime", default=DEFAULT, help="where its agents are shown: pty (the default), tmux or cmux"
    )
    parser.add_argument("--name", help="tells this manager from others (default: its machine and runtime)")
    parser.add_argument("--root", metavar="FOLDER", help="the project to serve (default: this one, else the mesh's)")
    parser.add_argument("--link", dest="join_link", metavar="LINK", help="an invitation; safer in $COTAL_LINK")
    add_target(parser, acts=True)


async def supervise(args: Namespace) -> None:
    """It holds no signing keys, and gets its agents' credentials from the daemon.

    Ctrl-C stops it and its agents. If it is killed instead, they run on and it takes them back when it is next run.

    example: cotal supervise --runtime tmux
    """
    if args.join_link:
        os.environ["COTAL_LINK"] = args.join_link
    login, name = login_for(args), manager_name(args.name or args.runtime)
    os.environ.pop("COTAL_LINK", None)
    await find_runtime(args.runtime)(login.space, os.environ).check()
    root = find_root(Path(args.root or ".").expanduser().resolve(strict=True))
    if not (args.root or (root / PROJECT_FOLDER).is_dir()):
        root = project_root(args.space)
    windows = args.runtime != DEFAULT and root == project_root(args.space)
    name, login = await _as_manager(login, name, (WINDOWS,) if windows else (), args)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    async with run_manager(login, root, args.runtime) as service:
        done, received = asyncio.Event(), set[int]()

        def end(number: int) -> None:
            received.add(number)
            done.set()

        signals.on_stop(end)
        say(f"The manager {name} ({login.id}) serves {root} in the space {login.space}.")
        await done.wait()
        if signals.INTERRUPT in received:
            await service.team.stop_all()


async def _as_manager(login: Login, name: str, tags: tuple[str, ...], args: Namespace) -> tuple[str, Login]:
    """Enrols a manager and returns its name and login. A login that is a manager's already serves as it is."""
    async with connect(login) as client:
        if not is_manager(me := await client.directory.me()):
            name = name if args.name else default_name(me, args.runtime)
            if await is_supervising(client, name):
                raise CotalError(f"The manager {name} is already running: give this one another --name.", "conflict")
            _, login = await client.enrol(
                Applicant(
                    name=name, kind="endpoint", tags=tags, rights=Rights("manager"), exact_name=True, replace=True
                )
            )
    return name, login
