"""Letting other machines in, listing them, and cutting them off."""

import asyncio
import os
import socket
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from msgspec.structs import replace

from cotal.cli.output import add_json, note, say, say_list
from cotal.cli.target import add_as_operator, add_space, add_target, check_is_operator, login_for
from cotal.mesh.client import Client, connect
from cotal.wire import registry
from cotal.wire.addresses import EVERYWHERE, check_host, is_loopback, split_url, url_for
from cotal.wire.authority import is_operator
from cotal.wire.directory import Offer, Principal
from cotal.wire.durations import age, now_ms, parse_duration, time_until
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential, NKey
from cotal.wire.links import link_for
from cotal.wire.login import Login
from cotal.wire.names import LOCAL
from cotal.wire.rights import OPERATOR_RIGHTS, Rights
from cotal.wire.text import split_list
from cotal.workspace.meshes import Mesh, find_mesh, load_mesh
from cotal.workspace.variables import link_from


def invite_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", help="what the person or machine is called on the mesh")
    add("--same-owner", action="store_true", help="for a machine of your own: it may do all that you may")
    add("--expires", metavar="DURATION", help="how long the link lasts (default: 1h)")
    add_guest_options(parser)
    add_as_operator(parser)
    add_space(parser)


def add_guest_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--allow-subscribe", type=split_list, metavar="A,B", help="channels its agents may read (default: general)")
    add("--allow-publish", type=split_list, metavar="A,B", help="channels they may post to (default: those they read)")
    add("--roles", type=split_list, metavar="A,B", help="roles whose requests its agents may take (default: none)")
    add("--address", metavar="HOST", help="how the other machine reaches this one (default: the mesh's --host)")


async def invite(args: Namespace) -> None:
    """Prints a link that works once. Until then it is a secret: whoever has it can join.

    examples:
    cotal invite pat --roles reviewer
    cotal invite laptop --same-owner
    """
    check_is_operator(args)
    mesh, seconds, rights = find_mesh(args.space), parse_duration(args.expires or "1h"), _rights(args)
    login = mesh.login("operator")
    # With --address, a tunnel may lead to loopback. An open mesh there has no token to put in the link.
    if not mesh.invitation and is_loopback(mesh.host) and not mesh.nodes and (args.address is None or mesh.open):
        raise CotalError(
            "This mesh listens only on loopback: run `cotal down`, then `cotal up --host ADDRESS`.",
            "failed-precondition",
        )
    outside = login_for_others(mesh, login, args.address)
    if mesh.open:
        if (args.expires, args.allow_subscribe, args.allow_publish, args.roles) != (None,) * 4:
            raise CotalError(
                "An open mesh has one token, which cannot expire or limit anything: "
                "leave out those options, or run the mesh without --open.",
                "failed-precondition",
            )
        say(link_for(outside))
        return note("This mesh is open, so the link holds its one token: it does not expire, and limits nothing.")
    offer, key = Offer(args.name or f"machine-{os.urandom(2).hex()}", rights), NKey("user")
    async with connect(login) as client:
        made = await client.call(registry.INVITE, registry.Invite(offer=offer, public_key=key.public, seconds=seconds))
    say(link_for(replace(outside, credential=Credential(made.jwt, key))))
    return note(
        f"It lets {offer.name} in once, within {age(seconds)}: there, set COTAL_LINK to it and run "
        "`cotal spawn` to start an agent, or `cotal join` to chat."
    )


def _rights(args: Namespace) -> Rights:
    if args.same_owner:
        if (args.allow_subscribe, args.allow_publish, args.roles) != (None, None, None):
            raise CotalError("--same-owner gives all your rights: leave it out to give fewer.")
        return OPERATOR_RIGHTS
    return guest_rights(args)


def guest_rights(args: Namespace) -> Rights:
    read = ("general",) if args.allow_subscribe is None else args.allow_subscribe
    post = read if args.allow_publish is None else args.allow_publish
    return Rights("guest", read, post, ("spawn",), roles=args.roles or ())


def login_for_others(mesh: Mesh, login: Login, address: str | None = None) -> Login:
    """Returns the login for a link. A mesh that listens everywhere is on loopback here, and needs a name there."""
    port = split_url(mesh.url)[1]
    if address is None and mesh.host in EVERYWHERE:
        address = socket.gethostname()
    return replace(login, servers=(url_for(check_host(address), port, tls=login.tls),)) if address else login


def revoke_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="an agent, or the name in an invitation")
    add_target(parser, acts=True)


async def revoke(args: Namespace) -> None:
    """The broker drops its connection at once, and its name is free again. An invited person or machine loses all
    its agents too, and those whom it invited are suspended. No process is stopped.

    example: cotal revoke pat
    """
    async with connect(login_for(args)) as client:
        revoked = await client.call(registry.REVOKE, registry.Revoke(name=args.name))
    say(f"Revoked {', '.join(revoked.names)}.")
    mention_suspended(revoked.suspended, f"they came in through {args.name}")


def readmit_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="a machine, with its agents, or a minted credential")
    parser.add_argument("--all", action="store_true", help="everyone who is suspended")
    add_target(parser, acts=True)


async def readmit(args: Namespace) -> None:
    """A restore suspends credentials, and so does revoking whoever invited them. Without a name, this lists them.

    example: cotal readmit laptop pat
    """
    if args.names and args.all:
        raise CotalError("Give either names or --all.")
    async with connect(login_for(args)) as client:
        if not (names := args.names or await suspended_names(client)):
            return note("Nobody is suspended.")
        if not (args.names or args.all):
            return say("\n".join(names))
        readmitted = await client.call(registry.READMIT, registry.Readmit(names=tuple(names)))
    return say(f"Readmitted {', '.join(readmitted.names)}.")


async def suspended_names(client: Client) -> list[str]:
    return sorted(
        entry.name for entry in await client.directory.entries() if entry.suspended_key and entry.kind != "run"
    )


def mention_suspended(names: Sequence[str], reason: str) -> None:
    if names:
        say(f"Suspended {', '.join(names)}, since {reason}. `cotal readmit NAME` or `--all` lets them back in.")


def machines_arguments(parser: ArgumentParser) -> None:
    add_json(parser)
    add_target(parser)


async def machines(args: Namespace) -> None:
    """EXPIRES moves on whenever the machine or one of its agents is connected.

    example: cotal machines
    """
    async with connect(login_for(args)) as client:
        entries = await client.directory.entries()
    listed = [e for e in entries if e.machine == e.id or (e.offer and (e.expires_at or 0) > now_ms())]
    rows = [_row(entry, entries) for entry in listed]
    cells = [
        (*(str(row[key]) for key in ("name", "owner", "state", "agents")), time_until(e.expires_at or 0))
        for e, row in zip(listed, rows, strict=True)
    ]
    heading = ("NAME", "OWNER", "STATE", "AGENTS", "EXPIRES")
    say_list(args.json, rows, heading, cells, "No other machine has been let in: see `cotal invite --help`.")


def _row(entry: Principal, everyone: list[Principal]) -> dict[str, object]:
    if offer := entry.offer:
        name, owner, state = offer.name, LOCAL if is_operator(offer) else "new", "invited"
    else:
        name, owner = entry.name, entry.owner
        state = "joined" if entry.key else "suspended" if entry.suspended_key else "expired"
    agents = sum(other.machine == entry.id and other.kind == "agent" and bool(other.key) for other in everyone)
    return {"name": name, "owner": owner, "state": state, "agents": agents, "expiresAt": entry.expires_at}


def accept_invitation(text: str, args: Namespace) -> None:
    """Redeems an invitation before any command runs, and aims the command at that mesh."""
    from cotal.agent.invitation import redeem
    from cotal.daemon.moves import set_up_project

    link = link_from({**os.environ, "COTAL_LINK": text})
    if link is None or (invitation := link.invitation) is None:
        return
    if args.space not in (None, link.space):
        raise CotalError(f"The link is for the space {link.space}, not {args.space}: leave out --space.")
    before = load_mesh(link.space)
    if (mesh := asyncio.run(redeem(link, invitation))) != before:
        set_up_project(mesh.space)
        note(f"This machine has joined the mesh {mesh.space}: `cotal spawn` now starts agents on it.")
    os.environ.pop("COTAL_LINK", None)
    args.space, args.join_link = mesh.space, None
