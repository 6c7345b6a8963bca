"""Redeeming an invitation. From then on this machine knows the mesh, and launches agents on it as on one of its own."""

import asyncio
import contextlib
from pathlib import Path

from cotal.mesh.client import connect
from cotal.system.locks import locked
from cotal.wire import registry
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential, NKey
from cotal.wire.links import JoinLink
from cotal.wire.login import Login
from cotal.workspace.files import make_private_folder, write_text
from cotal.workspace.meshes import Mesh, load_mesh
from cotal.workspace.project import cotal_home, find_root


async def redeem(link: JoinLink, invitation: Login) -> Mesh:
    """Joins this machine to a mesh. A repeat does nothing, so the link can stay in COTAL_LINK."""
    make_private_folder(cotal_home())
    with contextlib.ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, locked(cotal_home() / "invitations.lock"))
        if (known := known_mesh_for(link)) and known.invitation == invitation.id:
            return known
        key = NKey("user")
        async with connect(invitation) as client:
            enrolled = await client.call(registry.REDEEM, registry.Redeem(public_key=key.public))
        return remember_mesh(link, invitation, Credential(enrolled.jwt, key))


def known_mesh_for(link: JoinLink) -> Mesh | None:
    """Returns this machine's record of the link's mesh. It refuses if another mesh here has that name."""
    known = load_mesh(link.space)
    if known and not known.invitation:
        raise CotalError(
            f"This machine has a mesh of its own named {link.space}: set COTAL_HOME to another folder to join.",
            "conflict",
        )
    if known and known.url not in _servers(link) and not (link.pin and link.pin == known.pin):
        raise CotalError(
            f"This machine has joined another mesh named {link.space}: delete {known.folder} to forget that one.",
            "conflict",
        )
    return known


def remember_mesh(link: JoinLink, invitation: Login, credential: Credential) -> Mesh:
    """Stores the mesh that has let this machine in, and the machine's credential for it."""
    servers = _servers(link)
    mesh = Mesh(
        space=link.space,
        root=str(find_root(Path.cwd())),
        url=servers[0],
        nodes=servers[1:] and servers,
        pin=link.pin,
        invitation=invitation.id,
    )
    write_text(mesh.creds("operator"), credential.text, private=True)
    mesh.save()
    return mesh


def _servers(link: JoinLink) -> tuple[str, ...]:
    return tuple(server.replace("nats://", "tls://") if link.tls else server for server in link.servers)
