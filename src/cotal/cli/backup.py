"""Keeping a mesh through the loss of a machine: backups, and a cluster."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.cli.machines import mention_suspended, suspended_names
from cotal.cli.output import note, progress, say
from cotal.cli.startup import add_serving_options, with_serving_options
from cotal.cli.stopped import mention_stopped
from cotal.cli.target import add_space, check_is_operator
from cotal.daemon import backup as backups
from cotal.daemon import cluster as clusters
from cotal.daemon import lifecycle, moves
from cotal.mesh.client import connect
from cotal.wire.errors import CotalError
from cotal.wire.names import check_space
from cotal.wire.text import plural
from cotal.workspace.files import write_json
from cotal.workspace.meshes import find_mesh
from cotal.workspace.project import find_root

_SECRET = "holds the mesh's signing secret"


def backup_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the file to write, which must not exist yet")
    add_space(parser)


async def backup(args: Namespace) -> None:
    """The mesh goes on running. The file holds all its mail and its keys, so keep it private.

    example: cotal backup ~/backups/demo.zip
    """
    check_is_operator(args)
    mesh = find_mesh(args.space)
    if mesh.invitation:
        raise CotalError(f"The mesh {mesh.space} runs on another machine: back it up there.", "failed-precondition")
    if not (mesh.running or mesh.nodes):
        raise CotalError(f"The mesh {mesh.space} is not running: start it with `cotal up`.", "unavailable")
    if args.file.exists() or not args.file.parent.is_dir():
        raise CotalError(f"{args.file} exists, or its folder does not: choose another name.")
    try:
        with progress(f"Backing up {mesh.space}"):
            contents = await backups.back_up(mesh, args.file)
    except OSError as error:
        raise CotalError(f"Cannot write {args.file} ({error.strerror}): choose another place.") from None
    say(f"Backed up {mesh.space}, with {plural(contents.messages, 'message')}, to {args.file}.")
    note(f"It {_SECRET}: keep it private.")


def restore_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="what `cotal backup` wrote")
    parser.add_argument("--port", type=int, help="the broker's port (default: as it was, if that is free)")
    add_serving_options(parser)


async def restore(args: Namespace) -> None:
    """Starts the mesh as this folder's. It never overwrites one that this machine has.
    Other machines and minted credentials are suspended until `cotal readmit`.

    example: cotal restore ~/backups/demo.zip
    """
    check_is_operator(args)
    with progress("Restoring"):
        contents = backups.read_contents(args.file)
        wanted = with_serving_options(replace(contents.mesh, root=str(find_root(Path.cwd())), nodes=()), args)
        await backups.restore(args.file, contents, wanted, args.port)
        mesh, _ = lifecycle.up(wanted, args.port)
    moves.set_up_project(mesh.space)
    say(f"The mesh {mesh.space} is restored, with {plural(contents.messages, 'message')}, and up at {mesh.url}.")
    mention_stopped(mesh)
    async with connect(mesh.login("operator")) as client:
        mention_suspended(await suspended_names(client), "they may have been revoked after the backup")
    if mesh.identity_provider:
        note("Nobody can sign in until you give their grant again: see `cotal actor list`.")


def cluster_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="SPACE", help="the new space's name")
    parser.add_argument("addresses", nargs=clusters.NODES, metavar="HOST[:PORT]", help="where the nodes will listen")
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="where to write the node files")


def cluster(args: Namespace) -> None:
    """Take each file to its machine, run `cotal up --node FILE` there, and delete it.

    example: cotal cluster demo 10.0.0.1 10.0.0.2 10.0.0.3 --out ~/nodes
    """
    check_is_operator(args)
    for number, node in enumerate(clusters.plan(check_space(args.name), args.addresses), 1):
        file = args.out / f"{args.name}-node{number}.json"
        write_json(file, node, private=True, replace=False)
        say(f"{file}  {node.mesh.url}")
    note(f"Run `cotal up --node FILE` on each machine. Each file {_SECRET}, so delete it afterwards.")
