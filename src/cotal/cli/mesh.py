"""Starting and stopping a mesh."""

import asyncio
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.cli.output import note, progress, say
from cotal.cli.serving import add_serving_options, served
from cotal.cli.stopped import mention_stopped
from cotal.cli.target import add_space, check_is_operator
from cotal.cli.versions import renew_daemon
from cotal.daemon import cluster, lifecycle, moves
from cotal.mesh.client import connect
from cotal.mesh.nursery import wait_for
from cotal.system import signals
from cotal.wire import registry
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from cotal.wire.policy import SET_POLICY
from cotal.workspace.config import load_config
from cotal.workspace.documents import load_json
from cotal.workspace.meshes import Mesh, find_mesh, known_meshes, load_mesh, lost_project, mesh_to_start
from cotal.workspace.project import PROJECT_FOLDER, find_root

_REGISTRY_SECONDS = 90


def add_mesh_options(parser: ArgumentParser) -> None:
    parser.add_argument("--space", help="the space's name (default: this project's folder name)")
    parser.add_argument("--port", type=int, help="the broker's port (default: 4222, or a free one)")
    parser.add_argument("--open", action="store_true", help="no authentication or permissions; for development")
    parser.add_argument("--channels", type=Path, metavar="FILE", help="channel cards (default: .cotal/channels.json)")
    add_serving_options(parser)


def up_arguments(parser: ArgumentParser) -> None:
    add_mesh_options(parser)
    parser.add_argument("-f", "--file", type=Path, help="a team file, whose channels and agents to start as well")
    parser.add_argument(
        "--node", type=Path, metavar="FILE", help="be the node that this file from `cotal cluster` describes"
    )
    parser.add_argument("--dry-run", action="store_true", help="only check the team file, and show who may do what")
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--foreground", action="store_true", help="stay and restart what dies; stop the mesh when interrupted"
    )
    how.add_argument("--detach", action="store_true", help="return once the mesh is ready (the default)")


def follow_move(mesh: Mesh) -> Mesh:
    """Brings the mesh's team, worktrees and approvals along, if its project is no longer where its record says."""
    if (stored := load_mesh(mesh.space)) and stored.root != mesh.root:
        from cotal.cli.trust import carry_approvals

        moves.relocate(stored, Path(mesh.root))
        carry_approvals(Path(stored.root), Path(mesh.root))
        note(f"The mesh {mesh.space} has followed its project from {stored.root} to {mesh.root}.")
    return mesh


async def bring_up(mesh: Mesh, args: Namespace) -> Mesh:
    """Starts the mesh if need be, and applies its project's channel cards."""
    known, root = load_mesh(mesh.space), Path(mesh.root)
    file = args.channels or root / PROJECT_FOLDER / "channels.json"
    cards = load_json(file).to(registry.Cards) if args.channels or file.exists() else registry.Cards()
    policy = load_config(root).policy
    wanted = served(replace(mesh, open=args.open), args)
    with progress(f"Starting the mesh {mesh.space}"):
        mesh, started = lifecycle.up(wanted, args.port)
    moves.set_up_project(mesh.space)
    if mesh.invitation:
        say(f"The mesh {mesh.space} runs on another machine, at {mesh.url}.")
        return mesh
    if absent := cluster.absent_nodes(mesh):
        say(f"This node of {mesh.space} is up at {mesh.url}, and does not reach {' or '.join(absent)}.")
        note("A cluster needs all three nodes for its first start, and any two after that.")
        return mesh
    with progress("Waiting for the daemon"):
        renew_daemon(mesh)
        await _await_registry(mesh)
    async with connect(mesh.login("operator")) as client:
        await client.call(registry.SET_CARDS, cards)
        if policy != await client.directory.policy():
            await client.call(SET_POLICY, policy)
    mode = "open to all who have its token" if mesh.token else "open: no authentication" if mesh.open else "with auth"
    say(f"The mesh {mesh.space} is {'up' if started else 'already up'} at {mesh.url} ({mode}).")
    if started:
        _mention_others(mesh)
    if not known:
        _mention_unmarked()
    if known and known.open != mesh.open:
        note(f"Its mail from when it ran {'open' if known.open else 'with auth'} is kept apart, for when it next does.")
    return mesh


def _mention_others(mesh: Mesh) -> None:
    """Commands mean only one of a project's meshes, so the agents on another would seem to have vanished."""
    for other in known_meshes():
        if other.root == mesh.root and other.space != mesh.space and other.running:
            note(f"This project's mesh {other.space} is up too: commands reach it with `--space {other.space}`.")


def _mention_unmarked() -> None:
    """Names the meshes that lost their project before they could mark it, since this may be that project."""
    for mesh in known_meshes():
        if not (mesh.marker or Path(mesh.root).is_dir()):
            note(lost_project(mesh))


async def _await_registry(mesh: Mesh) -> None:
    """A daemon that outlived its broker must find the new one, and a cluster must elect its leaders."""
    deadline = time.monotonic() + _REGISTRY_SECONDS
    while True:
        try:
            async with connect(mesh.login("operator")) as client:
                await client.call(registry.CHANNELS, Nothing())
                return
        except CotalError:
            if time.monotonic() > deadline or not mesh.pid("daemon"):
                raise
        await asyncio.sleep(0.1)


async def up(args: Namespace) -> int:
    """Running it again is safe, and starts whatever has died.

    examples:
    cotal up
    cotal up -f cotal.yaml
    cotal up --host box.example.net
    """
    if args.dry_run and not args.file:
        raise CotalError("--dry-run checks a team file: name one with -f.")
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
