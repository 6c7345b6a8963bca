"""Credentials for programs that Cotal does not launch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.agent.identity import applicant_for, project_root
from cotal.cli.machines import login_for_others
from cotal.cli.output import note, say
from cotal.cli.target import add_channel_lists, add_target, channel_lists, login_for
from cotal.mesh.client import connect
from cotal.wire.errors import CotalError
from cotal.wire.links import link_for
from cotal.wire.names import check_name, name_key
from cotal.wire.rights import OPERATOR_RIGHTS, Rights
from cotal.workspace.files import write_text
from cotal.workspace.meshes import load_mesh, mesh_folder
from cotal.workspace.personas import Persona, load_persona, persona_folder


def mint_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="who it is for; an agent file of that name gives the role and the channels")
    parser.add_argument(
        "--profile", choices=("agent", "observer", "admin"), default="agent", help="what it may do (default: agent)"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="where to write it (default: under $COTAL_HOME)")
    parser.add_argument("--link", action="store_true", help="print a join link that carries it, and not its path")
    parser.add_argument("--role", help="the role whose requests it takes")
    add_channel_lists(parser.add_argument)
    add_target(parser, acts=True)


async def mint(args: Namespace) -> None:
    """Prints the path of a standard NATS creds file. Minting a name again revokes its earlier credential.
    An observer reads channels and presence, and nothing private. An admin can do all that the operator can.

    example: cotal mint ci --allow-publish builds --out ci.creds
    """
    login = login_for(args)
    if args.link and login.token:
        raise CotalError(
            "This mesh is open, so a link would hold its one token, which limits nothing: "
            "get that link from `cotal invite`, or run the mesh without --open.",
            "failed-precondition",
        )
    file = persona_folder(project_root(login.space)) / f"{check_name(args.name)}.md"
    persona = load_persona(file) if file.is_file() else Persona(name=args.name)
    persona = persona.overridden(role=args.role, **channel_lists(args))
    applicant = replace(applicant_for(persona, args.name), exact_name=True, replace=True)
    if args.profile == "observer":
        applicant = replace(
            applicant, rights=Rights("observer", persona.rights.read or (">",)), subscribe=(), role=None
        )
    elif args.profile == "admin":
        applicant = replace(applicant, rights=OPERATOR_RIGHTS)
    out = args.out or mesh_folder(login.space) / "creds" / f"{name_key(args.name)}.creds"
    if not out.exists():  # find out that it cannot be written before anything is revoked
        write_text(out, "", private=True)
        out.unlink()
    async with connect(login) as client:
        entry, minted = await client.enrol(applicant)
    write_text(out, minted.credential.text, private=True)
    if args.link and (mesh := load_mesh(login.space)) and mesh.servers == login.servers:
        minted = login_for_others(mesh, minted)
    say(link_for(minted) if args.link else str(out))
    note(f"{entry.name} ({entry.id}) has the {args.profile} profile on {login.servers[0]}.")
