"""Starting and stopping a mesh."""

import asyncio
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cotal.cli.output import note, progress, say
from cotal.cli.startup import add_mesh_options, bring_up, follow_move
from cotal.cli.stopped import mention_stopped
from cotal.cli.target import add_space, check_is_operator
from cotal.daemon import cluster, lifecycle
from cotal.mesh.nursery import wait_for
from cotal.system import signals
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import find_mesh, known_meshes, mesh_to_start
from cotal.workspace.project import find_root


def up_arguments(parser: ArgumentParser) -> None:
    add_mesh_options(parser)
    parser.add_argument("-f", "--file", type=Path, help="a team file, whose channels and agents to start as well")
    parser.add_argument(
        "--node", type=Path, metavar="FILE", help="be the node that this file from `cotal cluster` describes"
    )
    parser.add_argument("--dry-run", action="store_true", help="only check the team file, and show who may do what")
    parser.add_argument("--fresh", action="store_true", help="give the team file's agents new conversations")
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--foreground", action="store_true", help="stay and restart what dies; stop the mesh when interrupted"
    )
    how.add_argument("--detach", action="store_true", help="return once the mesh is ready (the default)")


async def up(args: Namespace) -> int:
    """Running it again is safe, and starts whatever has died.

    examples:
    cotal up
    cotal up -f cotal.yaml
    cotal up --host box.example.net
    """
    if args.dry_run and not args.file:
        raise CotalError("--dry-run checks a team file: name one with -f.")
    if args.fresh and not args.file:
        raise CotalError("--fresh is for a team file's agents: name one with -f.")
    check_is_operator(args)
    if args.node:
        args.space = cluster.adopt(args.node, find_root(Path.cwd())).space
    if args.file:
        from cotal.cli.teamfile import bring_up_team

        mesh, status = await bring_up_team(args)
    else:
        mesh, status = await bring_up(follow_move(mesh_to_start(args.space)), args), 0
    if mesh and not mesh.invitation:
        mention_stopped(mesh)
    if mesh and args.foreground and not mesh.invitation:
        stop = asyncio.Event()
        signals.on_stop(lambda _: stop.set())
        note("Press Ctrl-C to stop it.")
        while not await wait_for(stop, 1):
            if not (mesh.pid("broker") and mesh.pid("daemon")) and not await asyncio.to_thread(lifecycle.revive, mesh):
                note("The mesh has stopped.")
                return status
        lifecycle.down(mesh)
    return status


def down_arguments(parser: ArgumentParser) -> None:
    add_space(parser)


def down(args: Namespace) -> None:
    """`cotal up` and `cotal resume --all` bring the team back. An agent that runs in your terminal is left to you.

    example: cotal down
    """
    check_is_operator(args)
    try:
        mesh = find_mesh(args.space)
    except CotalError as error:
        if error.code != "unavailable":
            raise
        elsewhere = any(other.running for other in known_meshes())
        return note(f"Nothing was stopped. {error}" if elsewhere else "No mesh is running.")
    with progress(f"Stopping the mesh {mesh.space}"):
        stopped = lifecycle.down(mesh)
    if mesh.invitation:
        return say(f"This machine's managed agents are stopped. The mesh {mesh.space} runs elsewhere, and goes on.")
    return say(
        f"The mesh {mesh.space} is down, and its data is kept."
        if stopped
        else f"The mesh {mesh.space} was not running."
    )
