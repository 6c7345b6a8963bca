"""Which of a mesh's processes run another version than the one that is installed."""

import re

from msgspec import Struct

from cotal import __version__
from cotal.cli.output import note
from cotal.daemon import lifecycle
from cotal.mesh.client import Client
from cotal.mesh.managers import Managers
from cotal.wire.authority import hosts_runs
from cotal.wire.directory import Member
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import Mesh

_NODE = "run `cotal up` on its machine"
_SUPERVISOR = "end its `cotal supervise` with SIGTERM, and run it again"


class Outdated(Struct, frozen=True):
    name: str
    version: str
    fix: str


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def renew_daemon(mesh: Mesh) -> None:
    """Replaces this machine's daemon if it is older than this command."""
    running = lifecycle.daemon_version(mesh) or __version__
    if _numbers(running) > _numbers(__version__):
        raise CotalError(
            f"The mesh {mesh.space} runs Cotal {running}, which is newer than this {__version__}: upgrade, "
            "or run `cotal down` first.",
            "unsupported-version",
        )
    if running != __version__:
        lifecycle.renew_daemon(mesh)
        note(f"The daemon went from Cotal {running} to {__version__}.")


async def outdated(client: Client, mesh: Mesh, present: list[Member]) -> list[Outdated]:
    found = [("daemon", daemon, "run `cotal up`")] if (daemon := lifecycle.daemon_version(mesh)) else []
    if daemon or mesh.invitation:
        try:
            listings = await Managers(client).listings()
        except CotalError as error:
            note(f"The managers were not asked for their versions. {error}")
            listings = {}
        found += [
            (entry.name, listing.version or "", _NODE if hosts_runs(entry) else _SUPERVISOR)
            for entry, listing in listings.items()
            if mesh.invitation or entry.id != mesh.manager
        ]
    for row in present:
        if row.presence and row.presence.version:
            fix = "run `cotal restart --all`" if row.entry.held_by and row.entry.parent else "start it again"
            found.append((row.entry.name, row.presence.version, fix))
    return [Outdated(name, version, fix) for name, version, fix in found if version != __version__]
