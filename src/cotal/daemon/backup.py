"""A mesh in one zip file: its record, its keys, its agents' records and its streams. The rest is rebuilt."""

import os
import shutil
import zipfile
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.daemon import lifecycle
from cotal.daemon.keys import MeshKeys, signing_keys_of
from cotal.daemon.moves import moved_record
from cotal.manager.records import AgentRecord, Records
from cotal.mesh import snapshots, streams
from cotal.mesh.admin import stream_configs
from cotal.mesh.link import Link
from cotal.registry.service import RESTORED_ENTRY, trusted_login
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import REGISTRY_ID
from cotal.wire.subjects import Stream
from cotal.workspace.files import whole_file
from cotal.workspace.meshes import Mesh, check_format, managers_folder

_CONTENTS = "contents.json"
_AGENTS = "agents.json"  # which a backup of 0.1.0 lacks


class Contents(Struct, frozen=True):
    format: int
    mesh: Mesh
    keys: MeshKeys
    streams: dict[Stream, snapshots.StreamSnapshot]

    @property
    def messages(self) -> int:
        return sum(self.streams[stream].state["messages"] for stream in (Stream.CHAT, Stream.ARCHIVE))


def _records_of(mesh: Mesh) -> Records:
    return Records(managers_folder(mesh.space) / mesh.manager)


async def back_up(mesh: Mesh, out: Path) -> Contents:
    """Writes a backup. The file appears whole or not at all."""
    with whole_file(out, private=True, replace=False) as draft:
        async with Link(trusted_login(mesh, signing_keys_of(mesh))) as link:
            # The directory and the tables go first, so that they never point past the end of another stream.
            lasting = [stream for stream in stream_configs(link.subjects) if stream is not Stream.PRESENCE]
            order = sorted(lasting, key=lambda stream: stream not in (Stream.DIRECTORY, Stream.STATE))
            with zipfile.ZipFile(draft, "w") as archive:
                taken: dict[Stream, snapshots.StreamSnapshot] = {}
                for stream in order:
                    with archive.open(stream, "w", force_zip64=True) as member:
                        taken[stream] = await snapshots.take(link, stream, member)
                archive.writestr(_AGENTS, msgspec.json.encode(_records_of(mesh).load()))
                contents = Contents(mesh.format, mesh, MeshKeys.of(mesh), taken)
                archive.writestr(_CONTENTS, msgspec.json.encode(contents))
    return contents


def read_contents(file: Path) -> Contents:
    """Reads all of it, so that damage is found before anything is changed."""
    if not file.is_file():
        raise CotalError(f"There is no file {file}: name one that `cotal backup` wrote.", "not-found")
    with file.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                    raise zipfile.BadZipFile("it claims to be compressed")
                with archive.open(_CONTENTS) as member:
                    data = member.read(limits.FILE_BYTES)
                check_format(data, f"The backup {file}")
                contents = msgspec.json.decode(data, type=Contents)
                if damaged := archive.testzip() or {*contents.streams} - {*archive.namelist()}:
                    raise zipfile.BadZipFile(f"{damaged} does not match its checksum")
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError, OSError) as error:
            raise CotalError(f"{file} is damaged or is not a backup ({error}): use another copy.") from None
    return contents


async def restore(file: Path, contents: Contents, mesh: Mesh, port: int | None) -> None:
    """Leaves the mesh stopped. On failure it leaves nothing."""
    lifecycle.create(mesh, contents.keys)
    try:
        with lifecycle.loading(mesh, port) as mesh, zipfile.ZipFile(file) as archive:
            async with Link(trusted_login(mesh, signing_keys_of(mesh))) as link:
                for stream, snapshot in contents.streams.items():
                    with archive.open(stream) as member:
                        await snapshots.restore(link, stream, snapshot, member)
                await streams.store(link, link.subjects.by_id(REGISTRY_ID), msgspec.json.encode(RESTORED_ENTRY))
            if _AGENTS in archive.namelist() and mesh.manager == contents.mesh.manager:
                _restore_agents(archive.read(_AGENTS), Path(contents.mesh.root), mesh)
    except BaseException:
        lifecycle.down(mesh)
        shutil.rmtree(mesh.folder)
        raise


def _restore_agents(data: bytes, old_root: Path, mesh: Mesh) -> None:
    """Writes the records as a reboot leaves them, but with no claim to the processes and folders of the original."""
    for record in msgspec.json.decode(data, type=list[AgentRecord]):
        detached = replace(record, terminal=os.urandom(12).hex(), folder="")
        _records_of(mesh).save(moved_record(detached, old_root, Path(mesh.root)))
