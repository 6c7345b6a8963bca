"""Signing in and out, and deciding who may."""

import asyncio
import os
import socket
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from cotal.agent.invitation import known_mesh_for, remember_mesh
from cotal.cli.machines import add_guest_options, guest_rights, login_for_others
from cotal.cli.output import add_json, note, progress, say, say_list
from cotal.cli.target import add_as_operator, add_space, check_is_operator
from cotal.daemon import lifecycle, moves
from cotal.features.signin import contract
from cotal.mesh.client import Client, connect
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential, NKey
from cotal.wire.links import link_for, parse_link
from cotal.wire.login import Login
from cotal.wire.registry import Redeem
from cotal.workspace.files import read_text, write_text
from cotal.workspace.meshes import Mesh, find_mesh

_LINK_FILE = "sign-in.link"
_LOGOUT_ATTEMPTS = 3


def login_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("link", nargs="?", help="the mesh's sign-in link (default: the one that you last used)")
    parser.add_argument("--space", dest="mesh", metavar="SPACE", help="the mesh to sign in to again")
    add_as_operator(parser)


async def login(args: Namespace) -> None:
    """Shows an address and a code to enter there. The operator gets the link from `cotal actor link`.

    example: cotal login
    """
    check_is_operator(args)
    text = args.link or os.environ.get("COTAL_LINK") or read_text(_signed_in_mesh(args.mesh).store / _LINK_FILE)
    link = parse_link(text)
    if (shared := link.invitation) is None or shared.credential.expires is not None:
        raise CotalError("That is not a sign-in link: ask the operator for the one from `cotal actor link`.")
    known = known_mesh_for(link)
    before = known.login("operator").id if known and known.creds("operator").exists() else None
    key, request = NKey("user"), contract.SignInRequest(machine=socket.gethostname(), before=before)
    async with connect(shared) as client:
        issued = await client.call(contract.PASS, Redeem(public_key=key.public))
    async with connect(replace(shared, credential=Credential(issued.jwt, key))) as client:
        device = await client.call(contract.BEGIN, request)
        note(f"To sign {request.machine} in to {link.space}, open {device.url} and confirm the code {device.code}.")
        with progress("Waiting for you"):
            signed_in = await client.call(contract.FINISH, Nothing())
    if known and before != signed_in.enrolled.entry.id and (known.store / _LINK_FILE).exists():
        await _sign_out(known)  # or the last person's agents would go on here
    mesh = remember_mesh(link, shared, Credential(signed_in.enrolled.jwt, key))
    write_text(mesh.store / _LINK_FILE, text, private=True)
    moves.set_up_project(mesh.space)
    say(f"Signed in to {mesh.space} as {signed_in.enrolled.entry.name} (subject {signed_in.subject}).")
    note("`cotal spawn` now starts agents on it.")


def _signed_in_mesh(space: str | None) -> Mesh:
    try:
        if ((mesh := find_mesh(space)).store / _LINK_FILE).exists():
            return mesh
    except CotalError as error:
        if error.code not in ("unavailable", "not-found"):
            raise
    raise CotalError("This machine has not signed in to a mesh here: run `cotal login LINK`.", "not-found")


def logout_arguments(parser: ArgumentParser) -> None:
    add_space(parser)
    add_as_operator(parser)


async def logout(args: Namespace) -> None:
    """Its managed agents are stopped first. Their names and mail wait for the next `cotal login`.

    example: cotal logout
    """
    check_is_operator(args)
    await _sign_out(mesh := _signed_in_mesh(args.space))
    say(f"Signed out of {mesh.space}.")


async def _sign_out(mesh: Mesh) -> None:
    await asyncio.to_thread(lifecycle.down, mesh)
    for _ in range(_LOGOUT_ATTEMPTS):
        try:
            async with connect(mesh.login("operator")) as client:
                await client.call(contract.LOGOUT, Nothing())
        except CotalError as error:
            # Signing out cuts the link before the answer comes, so the proof is that the broker refuses the next one.
            if error.code == "unauthenticated":
                return
            if error.outcome != "unknown":
                raise
    raise CotalError("The mesh did not confirm the sign-out: run `cotal logout` again.", "unavailable")


def actor_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("grant", "list", "revoke", "link"))
    add("name", nargs="?", help="the grant's name, which a person's machines are named after")
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--sub", metavar="ID", help="for the person with this subject at the provider")
    who.add_argument("--email", metavar="ADDRESS", help="for the person with this verified address")
    who.add_argument("--group", help="for everyone in this group")
    add_guest_options(parser)
    add_json(parser)
    add_as_operator(parser)
    add_space(parser)


async def actor(args: Namespace) -> None:
    """Without a grant nobody can sign in. Granting a name again replaces its grant, and every change acts at once.

    examples:
    cotal actor grant ada --email ada@example.com --roles reviewer
    cotal actor link
    cotal actor list
    cotal actor revoke ada
    """
    check_is_operator(args)
    mesh = find_mesh(args.space)
    if not (mesh.identity_provider or mesh.invitation):
        raise CotalError(
            f"The mesh {mesh.space} has no sign-in: start it with `cotal up --user-auth`.", "failed-precondition"
        )
    if (args.name is None) == (args.action in ("grant", "revoke")):
        raise CotalError(f"`cotal actor {args.action}` takes {'no' if args.name else 'a'} name.")
    async with connect(operator := mesh.login("operator")) as client:
        if args.action == "link":
            await _say_link(client, login_for_others(mesh, operator, args.address))
        elif args.action == "list":
            _say_grants(await client.call(contract.LIST, Nothing()), as_json=args.json)
        elif args.action == "grant":
            cut_off = await client.call(contract.GRANT, _grant_from(args))
            _say_change(f"Granted {args.name}, who signs in with the link from `cotal actor link`.", cut_off)
        else:
            _say_change(f"Revoked {args.name}.", await client.call(contract.REVOKE, contract.GrantName(name=args.name)))


def _grant_from(args: Namespace) -> contract.Grant:
    for claim in ("sub", "email", "group"):
        if (value := getattr(args, claim)) is not None:
            return contract.Grant(name=args.name, claim=claim, value=value.strip(), rights=guest_rights(args))
    raise CotalError("Say whom the grant is for, with --sub, --email or --group.")


async def _say_link(client: Client, outside: Login) -> None:
    shared = await client.call(contract.LINK, Nothing())
    say(link_for(replace(outside, credential=Credential.parse(shared.text, "The sign-in link"))))
    note("Everyone uses this link, with `cotal login LINK`. By itself it lets nobody in.")


def _say_change(done: str, cut_off: contract.CutOff) -> None:
    say(f"{done} Cut off: {', '.join(cut_off.names)}." if cut_off.names else done)


def _say_grants(listed: contract.GrantList, *, as_json: bool) -> None:
    rows = []
    for row in listed.grants:
        grant, rights = row.grant, row.grant.rights
        lists = (rights.read, rights.post, rights.roles, row.machines)
        name = f"{grant.name} (suspended)" if row.suspended else grant.name
        rows.append((name, f"{grant.claim} {grant.value}", *(",".join(items) or "-" for items in lists)))
    heading = ("NAME", "FOR", "READS", "POSTS", "ROLES", "SIGNED IN")
    say_list(as_json, listed.grants, heading, rows, "Nobody can sign in yet: see `cotal actor --help`.")
