"""Bringing a mesh up, for `up`, `go` and team files. A mesh remembers where it listens until that is given again."""

import asyncio
import os
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.cli.output import note, progress, say
from cotal.daemon import cluster, lifecycle, moves
from cotal.mesh.client import connect
from cotal.wire import limits, registry
from cotal.wire.addresses import EVERYWHERE, IdentityProvider, check_host, check_secure_url, is_loopback
from cotal.wire.commands import Nothing
from cotal.wire.durations import parse_duration
from cotal.wire.errors import CotalError
from cotal.wire.policy import SET_POLICY
from cotal.workspace.config import load_config
from cotal.workspace.documents import load_json
from cotal.workspace.files import read_text
from cotal.workspace.meshes import Mesh, known_meshes, load_mesh, lost_project
from cotal.workspace.project import PROJECT_FOLDER

_REGISTRY_SECONDS = 90
_SIGN_IN_CREDENTIAL_SECONDS = 12 * 3600


def add_mesh_options(parser: ArgumentParser) -> None:
    parser.add_argument("--space", help="the space's name (default: this project's folder name)")
    parser.add_argument("--port", type=int, help="the broker's port (default: 4222, or a free one)")
    parser.add_argument("--open", action="store_true", help="no authentication or permissions; for development")
    parser.add_argument("--channels", type=Path, metavar="FILE", help="channel cards (default: .cotal/channels.json)")
    add_serving_options(parser)
    add = parser.add_argument
    add("--user-auth", action="store_true", help="let people sign in through an identity provider")
    add("--idp", metavar="ISSUER", help="that OpenID Connect provider's issuer URL")
    add("--client-id", metavar="ID", help="the mesh's client id there")
    add("--client-secret-file", type=Path, metavar="FILE", help="its client secret, if the provider wants one")


def add_serving_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", metavar="ADDRESS", help="listen there, over TLS, for other machines (default: as last time)")
    add("--tls-cert", type=Path, metavar="FILE", help="your own certificate chain, in place of a generated one")
    add("--tls-key", type=Path, metavar="FILE", help="its private key")
    add(
        "--credential-life",
        metavar="DURATION",
        help="an unused credential's life (default: 30d; 12h with sign-in)",
    )


def with_serving_options(mesh: Mesh, args: Namespace) -> Mesh:
    """Returns the mesh as these options would have it."""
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


def _with_sign_in(mesh: Mesh, args: Namespace) -> Mesh:
    """Returns the mesh with the identity provider that the options name, once that has answered."""
    if mesh.open and (args.user_auth or mesh.identity_provider):
        raise CotalError("An open mesh checks nobody, so it cannot have sign-in: leave out --open.")
    if not (args.user_auth or args.idp or args.client_id or args.client_secret_file):
        return mesh
    if not (args.user_auth and args.idp and args.client_id):
        raise CotalError("--user-auth, --idp and --client-id go together: give all three.")
    secret_file = args.client_secret_file and str(args.client_secret_file.resolve())
    if secret_file and not read_text(Path(secret_file)).strip():
        raise CotalError(f"{secret_file} is empty: put the client secret in it.")
    provider = IdentityProvider(check_secure_url(args.idp), args.client_id, secret_file)
    if provider == mesh.identity_provider:
        return mesh
    from cotal.features.signin.client import OidcClient

    OidcClient(provider).discover()
    life = min(mesh.credential_seconds, _SIGN_IN_CREDENTIAL_SECONDS)
    return replace(mesh, identity_provider=provider, credential_seconds=life)


def follow_move(mesh: Mesh) -> Mesh:
    """Brings the mesh's team, worktrees and approvals along, if its project is no longer where its record says."""
    if (stored := load_mesh(mesh.space)) and stored.root != mesh.root:
        moves.relocate(stored, Path(mesh.root))
        note(f"The mesh {mesh.space} has followed its project from {stored.root} to {mesh.root}.")
    return mesh


async def bring_up(mesh: Mesh, args: Namespace) -> Mesh:
    """Starts the mesh if need be, and applies its project's channel cards."""
    known, root = load_mesh(mesh.space), Path(mesh.root)
    file = args.channels or root / PROJECT_FOLDER / "channels.json"
    cards = load_json(file).to(registry.Cards) if args.channels or file.exists() else registry.Cards()
    policy = load_config(root).policy
    wanted = with_serving_options(_with_sign_in(replace(mesh, open=args.open), args), args)
    with progress(f"Starting the mesh {mesh.space}"):
        mesh, started = lifecycle.up(wanted, args.port)
    moves.set_up_project(mesh.space)
    if mesh.invitation:
        say(f"The mesh {mesh.space} runs on another machine, at {mesh.url}.")
        return mesh
    if absent := cluster.absent_nodes(mesh):
        say(f"This node of {mesh.space} is up at {mesh.url}, and does not reach {' or '.join(absent)}.")
        note("A cluster needs all three nodes for its first start, and any two after that.")
        return mesh
    with progress("Waiting for the daemon"):
        lifecycle.renew_daemon(mesh, note)
        await _await_registry(mesh)
    async with connect(mesh.login("operator")) as client:
        await client.call(registry.SET_CARDS, cards)
        if policy != await client.directory.policy():
            await client.call(SET_POLICY, policy)
    mode = "open to all who have its token" if mesh.token else "open: no authentication" if mesh.open else "with auth"
    say(f"The mesh {mesh.space} is {'up' if started else 'already up'} at {mesh.url} ({mode}).")
    if started:
        _mention_others(mesh)
    if not known:
        _mention_unmarked()
    if known and known.open != mesh.open:
        note(f"Its mail from when it ran {'open' if known.open else 'with auth'} is kept apart, for when it next does.")
    return mesh


def _mention_others(mesh: Mesh) -> None:
    """Names the project's other meshes, whose agents would otherwise seem to have vanished."""
    for other in known_meshes():
        if other.root == mesh.root and other.space != mesh.space and other.running:
            note(f"This project's mesh {other.space} is up too: commands reach it with `--space {other.space}`.")


def _mention_unmarked() -> None:
    """Names the meshes that lost their project before they could mark it, since this may be that project."""
    for mesh in known_meshes():
        if not (mesh.marker or Path(mesh.root).is_dir()):
            note(lost_project(mesh))


async def _await_registry(mesh: Mesh) -> None:
    """Waits for the registry. A daemon that outlived its broker must find the new one, and a cluster its leaders."""
    deadline = time.monotonic() + _REGISTRY_SECONDS
    while True:
        try:
            async with connect(mesh.login("operator")) as client:
                await client.call(registry.CHANNELS, Nothing())
                return
        except CotalError:
            if time.monotonic() > deadline or not mesh.pid("daemon"):
                raise
        await asyncio.sleep(0.1)
