"""Starting an agent in this terminal."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cotal.cli.foreground import run_here
from cotal.cli.launch import add_agent_options, add_manager_options, order_from
from cotal.cli.mesh import add_mesh_options, bring_up, follow_move
from cotal.cli.start import start_detached
from cotal.cli.target import add_space, check_is_operator
from cotal.hosts import spawning
from cotal.manager import runtimes
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import find_mesh, mesh_to_start


def spawn_arguments(parser: ArgumentParser) -> None:
    add_agent_options(parser)
    parser.add_argument("-d", "--detach", action="store_true", help="hand it to a manager, as `cotal start` does")
    add_manager_options(parser)
    add_space(parser)


async def spawn(args: Namespace) -> int:
    """The host takes over this terminal, and its exit status is this command's.

    example: cotal spawn reviewer --model opus --prompt "Review the open pull request"
    """
    if args.detach:
        return await start_detached(args)
    if args.runtime or args.on or args.json:
        raise CotalError("--runtime, --on and --json are for a managed agent: add --detach.")
    check_is_operator(args)
    mesh = find_mesh(args.space)
    return await run_here(mesh, spawning.plan(order_from(args, Path(mesh.root)), os.environ), args)


def go_arguments(parser: ArgumentParser) -> None:
    add_agent_options(parser)
    add_mesh_options(parser)


async def go(args: Namespace) -> int:
    """Without --agent it uses the first coding agent that is installed. The mesh stays up when the agent ends.
    Inside tmux or cmux each teammate gets a window, Ctrl-] leaves the agent running, and `cotal go` returns to it.

    example: cotal go
    """
    check_is_operator(args)
    mesh = follow_move(mesh_to_start(args.space))
    order = order_from(args, Path(mesh.root), any_host=True)
    planned = spawning.plan(order, os.environ)
    if order.default_host:  # so that its teammates run on a host that is installed, too
        os.environ["COTAL_DEFAULT_AGENT"] = order.default_host
    mesh = await bring_up(mesh, args)
    if (runtime := runtimes.surrounding_runtime(os.environ)) == runtimes.DEFAULT:
        return await run_here(mesh, planned, args)
    from cotal.cli.drive import drive

    return await drive(mesh, order, runtime, exact_name=args.name is not None)
