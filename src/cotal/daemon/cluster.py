"""A cluster is three meshes with the same keys, which know each other's addresses. A node file sets one up."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.broker.config import ROUTE_OFFSET
from cotal.daemon import lifecycle
from cotal.daemon.keys import MeshKeys
from cotal.wire.addresses import EVERYWHERE, split_url, url_for
from cotal.wire.errors import CotalError
from cotal.workspace.files import read_text
from cotal.workspace.meshes import FORMAT, Mesh, check_format, load_mesh

NODES = 3


class NodeFile(Struct, frozen=True):
    format: int
    mesh: Mesh
    keys: MeshKeys


def plan(space: str, addresses: Sequence[str]) -> list[NodeFile]:
    from cotal.broker import certificates

    places = [split_url(f"//{address}") for address in addresses]
    sockets = {(host, port + offset) for host, port in places for offset in (0, ROUTE_OFFSET)}
    if len(sockets) != 2 * NODES or any(host in EVERYWHERE or port > 65535 for host, port in sockets):
        raise CotalError(
            f"A cluster takes {NODES} different addresses that reach each other, each with its port "
            f"and the one {ROUTE_OFFSET} above it to itself."
        )
    keys = MeshKeys(os.urandom(32).hex(), certificates.generate(host for host, _ in places))
    urls = tuple(url_for(*place, tls=True) for place in places)
    meshes = [Mesh(space=space, root="", url=url, host=split_url(url)[0], nodes=urls) for url in urls]
    return [NodeFile(FORMAT, mesh, keys) for mesh in meshes]


def adopt(file: Path, root: Path) -> Mesh:
    """Makes this machine that node, unless it is already."""
    try:
        check_format(text := read_text(file), f"The node file {file}")
        node = msgspec.json.decode(text, type=NodeFile)
    except msgspec.DecodeError as error:
        raise CotalError(f"{file} is not a node file ({error}): make them with `cotal cluster`.") from None
    known = load_mesh(node.mesh.space)
    if known and known.url == node.mesh.url and not known.invitation and MeshKeys.of(known) == node.keys:
        return known
    lifecycle.create(mesh := replace(node.mesh, root=str(root)), node.keys)
    return mesh


def absent_nodes(mesh: Mesh) -> list[str]:
    absent = []
    for url in mesh.nodes:
        try:
            socket.create_connection(split_url(url), timeout=2).close()
        except OSError:
            absent.append(url)
    return absent
