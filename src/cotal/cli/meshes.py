"""The meshes on this machine, and which of them is the default."""

from argparse import ArgumentParser, Namespace

from cotal.cli.output import add_json, note, say, say_list
from cotal.cli.target import check_is_operator
from cotal.wire.errors import CotalError
from cotal.workspace.files import write_text
from cotal.workspace.meshes import chosen_space, default_file, known_meshes, named_mesh, unreadable_meshes


def meshes_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also list stopped meshes, whose data is kept")
    add_json(parser)


def meshes(args: Namespace) -> None:
    """A * marks the default that `cotal use` chose.

    example: cotal meshes --all
    """
    for error in unreadable_meshes().values():
        note(str(error))
    chosen = chosen_space()
    rows = [(mesh, running) for mesh in known_meshes() if (running := mesh.running) or args.all]
    records, cells = [], []
    for mesh, running in rows:
        facts = {"space": mesh.space, "url": mesh.url, "root": mesh.root, "open": mesh.open}
        records.append(facts | {"running": running, "default": mesh.space == chosen})
        mark, mode = "*" * (mesh.space == chosen), "open" if mesh.open else "auth"
        cells.append((mark, mesh.space, mesh.url if running else "stopped", mode, mesh.root))
    heading = ("", "SPACE", "BROKER", "MODE", "PROJECT")
    say_list(args.json, records, heading, cells, "No mesh is running: start one with `cotal up`.")


def use_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("space", nargs="?", help="the mesh to use outside any project")
    parser.add_argument("--clear", action="store_true", help="forget the choice")


def use(args: Namespace) -> None:
    """Without an argument it prints the choice.

    example: cotal use demo
    """
    if args.space and args.clear:
        raise CotalError("Give either a space or --clear.")
    if not (args.space or args.clear):
        return say(chosen) if (chosen := chosen_space()) else note("No default is set: see `cotal meshes`.")
    check_is_operator(args)
    if args.clear:
        default_file().unlink(missing_ok=True)
        return say("No mesh is the default now.")
    mesh = named_mesh(args.space)
    write_text(default_file(), mesh.space, private=True)
    return say(f"The default mesh is {mesh.space}{'' if mesh.running else ', once it is running'}.")
