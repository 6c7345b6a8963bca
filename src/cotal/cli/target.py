"""Which mesh a command talks to and as whom, and the other options that commands share."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from msgspec.structs import replace

from cotal.cli.output import note
from cotal.system.marks import HOST_MARKS
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.text import split_list
from cotal.workspace.meshes import Mesh, find_mesh
from cotal.workspace.variables import login_from


def add_space(parser: ArgumentParser) -> None:
    parser.add_argument("--space", help="the mesh to use (default: this project's, or the only one running)")


def add_target(parser: ArgumentParser, *, acts: bool = False) -> None:
    """Adds the options that choose a mesh. `acts` is for a command that speaks, approves or changes something."""
    add_space(parser)
    parser.add_argument("--creds", metavar="FILE", help="use this credential, and not the operator's")
    parser.add_argument("--server", metavar="URL", help="the broker's address, if it is not this machine's mesh")
    parser.set_defaults(reading=not acts)
    if acts:
        add_as_operator(parser)


def add_as_operator(parser: ArgumentParser) -> None:
    parser.add_argument("--as-operator", action="store_true", help="confirm that a person is running this")


def add_channel_lists(add: Callable[..., object]) -> None:
    add("--subscribe", metavar="A,B", type=split_list, help="the channels to join at the start")
    add("--allow-subscribe", metavar="A,B", type=split_list, help="the channels that it may read")
    add("--allow-publish", metavar="A,B", type=split_list, help="the channels that it may post to")


def channel_lists(args: Namespace) -> dict[str, tuple[str, ...] | None]:
    """Returns what `add_channel_lists` parsed, as changes to a persona."""
    return {key: getattr(args, key) for key in ("subscribe", "allow_subscribe", "allow_publish")}


def add_wait(parser: ArgumentParser) -> None:
    def seconds(text: str) -> float:
        if not 1 <= (given := float(text)) <= limits.LONGEST_JOIN_SECONDS:
            raise CotalError(f"--wait takes 1 to {limits.LONGEST_JOIN_SECONDS} seconds.")
        return given

    parser.add_argument(
        "--wait", metavar="SECONDS", type=seconds, default=limits.JOIN_SECONDS, help="how long to wait for it to join"
    )


def add_names(parser: ArgumentParser, verb: str) -> None:
    parser.add_argument("name", nargs="*", metavar="NAME", help=f"the agents to {verb}")
    parser.add_argument("--all", action="store_true", help=f"{verb} every agent")
    add_target(parser, acts=True)


def names_from(args: Namespace, verb: str) -> tuple[str, ...]:
    """Gives the agents that were named, or none for --all."""
    if bool(args.name) == args.all:
        raise CotalError(f"Name the agents to {verb}, or pass --all.")
    return tuple(dict.fromkeys(args.name))


def only_reading(args: Namespace) -> None:
    """Lets a use of an `acts` command go without --as-operator, where it changes nothing and shows nothing private."""
    args.as_operator, args.reading = args.as_operator or None, True


def in_agent_shell() -> bool:
    return bool(os.environ.get("COTAL_CREDS"))


def check_is_operator(args: Namespace) -> None:
    """Refuses an agent's shell, for a command that uses keys or files that the broker does not guard."""
    if in_agent_shell():
        raise CotalError("This is an agent's shell, and only the operator may do that.", "permission-denied")
    if getattr(args, "as_operator", None) is False and (mark := next(filter(os.environ.get, HOST_MARKS), None)):
        raise CotalError(
            f"This shell belongs to an agent host ({mark} is set): if the operator asked for this, add --as-operator.",
            "permission-denied",
        )


def _mesh_for(args: Namespace) -> Mesh:
    """Finds the mesh, and says so if a command that only reads has fallen back on another project's."""
    try:
        return find_mesh(args.space)
    except CotalError:
        if not getattr(args, "reading", False):
            raise
    mesh = find_mesh(args.space, reading=True)
    note(f"This project has no mesh, so this shows the mesh {mesh.space}, of {mesh.root}.")
    return mesh


def login_for(args: Namespace) -> Login:
    """Returns the credential named by --creds or COTAL_CREDS, which an agent's shell has, or else the operator's."""
    server = getattr(args, "server", None)
    if in_agent_shell() and getattr(args, "as_operator", False):
        check_is_operator(args)
    login = login_from(os.environ | ({"COTAL_SERVERS": server} if server else {}), getattr(args, "creds", None))
    if login is None:
        check_is_operator(args)
        login = _mesh_for(args).login("operator")
        return replace(login, servers=(server,), locate=None) if server else login
    if args.space not in (None, login.space):
        raise CotalError(f"This credential belongs to the space {login.space}, not {args.space}.", "permission-denied")
    return login
