"""What any command does first when it is given an invitation."""

import asyncio
import os
from argparse import Namespace

from cotal.agent.invitation import redeem
from cotal.cli.output import note
from cotal.daemon.moves import set_up_project
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import load_mesh
from cotal.workspace.variables import link_from


def accept(text: str, args: Namespace) -> None:
    """Redeems it, and leaves the command aimed at that mesh as if there had been no link."""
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
