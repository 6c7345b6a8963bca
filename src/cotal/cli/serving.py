"""The options that say where a mesh listens. A mesh remembers them until they are given again."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.wire import limits
from cotal.wire.addresses import EVERYWHERE, check_host, is_loopback
from cotal.wire.durations import parse_duration
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import Mesh


def add_serving_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", metavar="ADDRESS", help="listen there, over TLS, for other machines (default: as last time)")
    add("--tls-cert", type=Path, metavar="FILE", help="your own certificate chain, in place of a generated one")
    add("--tls-key", type=Path, metavar="FILE", help="its private key")
    add("--credential-life", metavar="DURATION", help="how long an unused credential lasts (default: 30d)")


def served(mesh: Mesh, args: Namespace) -> Mesh:
    """The mesh as these options would have it."""
    if bool(args.tls_cert) != bool(args.tls_key):
        raise CotalError("--tls-cert and --tls-key go together: give both.")
    if (mesh.nodes or mesh.invitation) and (args.host or args.tls_cert or args.port or mesh.open):
        kind = "runs on another machine" if mesh.invitation else "is a cluster, whose addresses are fixed"
        raise CotalError(f"The mesh {mesh.space} {kind}: leave out --host, --port, --tls-cert and --open.")
    if args.host and (host := check_host(args.host)) != mesh.host:
        mesh = replace(mesh, host=host, certificate=None)  # which was for the old name
    if args.tls_cert:
        mesh = replace(mesh, certificate=(str(args.tls_cert.absolute()), str(args.tls_key.absolute())))
    if mesh.certificate and mesh.host in EVERYWHERE:
        raise CotalError("With a certificate of your own, give --host the name in it.")
    if args.credential_life:
        mesh = replace(mesh, credential_seconds=int(parse_duration(args.credential_life)))
        if mesh.credential_seconds < limits.SHORTEST_CREDENTIAL_SECONDS:
            raise CotalError(f"--credential-life must be at least {limits.SHORTEST_CREDENTIAL_SECONDS}s.")
    if args.port is not None and not 0 < args.port < 65536:
        raise CotalError(f"{args.port} is not a port: use 1 to 65535.")
    needs_token = mesh.open and not is_loopback(mesh.host)
    return replace(mesh, token=(mesh.token or os.urandom(24).hex()) if needs_token else None)
