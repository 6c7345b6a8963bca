"""A mesh's processes, peers and channels at a glance."""

import shutil
from argparse import ArgumentParser, Namespace
from typing import NamedTuple

from msgspec import Struct

from cotal import __version__
from cotal.cli.output import add_json, note, say, say_json
from cotal.cli.talk import member_json, say_roster
from cotal.cli.target import add_space, login_for
from cotal.daemon import cluster, lifecycle
from cotal.mesh.client import Client, connect
from cotal.mesh.managers import Managers
from cotal.wire import limits, registry
from cotal.wire.authority import hosts_runs
from cotal.wire.commands import Nothing
from cotal.wire.directory import Member
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line
from cotal.workspace.meshes import Mesh, find_mesh

_NODE = "run `cotal up` on its machine"
_SUPERVISOR = "end its `cotal supervise` with SIGTERM, and run it again"


class OutdatedProcess(Struct, frozen=True):
    name: str
    version: str
    fix: str


class _MeshStatus(NamedTuple):
    pids: dict[str, int | None]
    disk_full: bool
    present: list[Member]
    behind: list[OutdatedProcess]
    channels: list[str]
    unindexed: int


def status_arguments(parser: ArgumentParser) -> None:
    add_json(parser)
    add_space(parser)
    parser.set_defaults(reading=True)


async def status(args: Namespace) -> int:
    """Exits with 1 if the broker or the daemon is not running.

    example: cotal status --json
    """
    mesh = find_mesh(args.space, reading=True)
    pids = {} if mesh.invitation else {process: mesh.pid(process) for process in ("broker", "daemon")}
    disk_full = not mesh.invitation and shutil.disk_usage(mesh.folder).free < limits.DISK_ROOM_BYTES
    present, listed, behind = [], registry.Channels(), []
    if mesh.running:
        async with connect(login_for(args)) as client:
            present = [row for row in await client.directory.roster() if row.status != "offline"]
            behind = await _outdated(client, mesh, present)
            if mesh.invitation or (pids["daemon"] and not disk_full):
                listed = await client.call(registry.CHANNELS, Nothing())
    channels = [row.name for row in listed.channels]
    found = _MeshStatus(pids, disk_full, present, behind, channels, listed.unindexed)
    (_say_as_json if args.json else _say_as_text)(mesh, found)
    return 0 if all(pids.values()) else 1


async def _outdated(client: Client, mesh: Mesh, present: list[Member]) -> list[OutdatedProcess]:
    """Lists the processes that run another version than the one that is installed."""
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
    return [OutdatedProcess(name, version, fix) for name, version, fix in found if version != __version__]


def _say_as_json(mesh: Mesh, found: _MeshStatus) -> None:
    facts = {"space": mesh.space, "url": mesh.url, "pids": found.pids, "open": mesh.open, "root": mesh.root}
    more = {
        "state": str(mesh.folder),
        "version": __version__,
        "outdated": found.behind,
        "channels": found.channels,
        "unindexed": found.unindexed,
        "nodes": mesh.nodes,
        "diskFull": found.disk_full,
    }
    say_json({**facts, **more, "roster": [member_json(row) for row in found.present]})


def _say_as_text(mesh: Mesh, found: _MeshStatus) -> None:
    say(f"space     {mesh.space} ({'open' if mesh.open else 'with auth'})")
    say(f"project   {mesh.root}\nstate     {mesh.folder}")
    if mesh.invitation:
        say(f"broker    on another machine, at {mesh.url}")
    for process, pid in found.pids.items():
        where = f" at {mesh.url}" if process == "broker" else ""
        say(f"{process:<10}{f'running{where}, pid {pid}' if pid else 'not running: start it with `cotal up`'}")
    if found.disk_full:
        say("disk      full, so nothing can be stored: free some, and the mesh goes on by itself")
    if mesh.nodes:
        absent = cluster.absent_nodes(mesh)
        say(f"nodes     {', '.join(url + ' (unreachable)' * (url in absent) for url in mesh.nodes)}")
    if mesh.running:
        say(f"channels  {', '.join(found.channels[:30]) or 'none'}{', …' if len(found.channels) > 30 else ''}")
    if found.unindexed:
        say(f"history   being indexed, with {found.unindexed:,} messages to go")
    say(f"version   {__version__}")
    for old in found.behind:
        say(f"outdated  {old.name} runs {one_line(old.version)}: {old.fix}")
    if found.present:
        say("")
        say_roster(found.present)
