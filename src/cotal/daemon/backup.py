"""A mesh in one zip file: its record, its keys and a snapshot of each stream. All else is rebuilt from those."""

import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import msgspec
from msgspec import Struct

from cotal.daemon import lifecycle
from cotal.daemon.keys import MeshKeys, signing_keys_of
from cotal.mesh import snapshots
from cotal.mesh.admin import Streams, stream_configs
from cotal.mesh.link import Link
from cotal.registry.service import trusted_login
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import REGISTRY_ID
from cotal.wire.subjects import Stream
from cotal.workspace.meshes import Mesh, check_format

_CONTENTS = "contents.json"


class Contents(Struct, frozen=True):
    format: int
    mesh: Mesh
    keys: MeshKeys
    streams: dict[Stream, snapshots.StreamSnapshot]

    @property
    def messages(self) -> int:
        return sum(self.streams[stream].state["messages"] for stream in (Stream.CHAT, Stream.ARCHIVE))


async def back_up(mesh: Mesh, out: Path) -> Contents:
    """Writes a backup. The file appears whole or not at all."""
    with tempfile.NamedTemporaryFile(dir=out.parent, prefix=f".{out.name}.") as draft:
        async with Link(trusted_login(mesh, signing_keys_of(mesh))) as link:
            # The directory and the tables go first, so that they never point past the end of another stream.
            lasting = [stream for stream in stream_configs(link.subjects) if stream is not Stream.PRESENCE]
            order = sorted(lasting, key=lambda stream: stream not in (Stream.DIRECTORY, Stream.STATE))
            with zipfile.ZipFile(draft, "w") as archive:
                taken: dict[Stream, snapshots.StreamSnapshot] = {}
                for stream in order:
                    with archive.open(stream, "w", force_zip64=True) as member:
                        taken[stream] = await snapshots.take(link, stream, member)
                contents = Contents(mesh.format, mesh, MeshKeys.of(mesh), taken)
                archive.writestr(_CONTENTS, msgspec.json.encode(contents))
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, out)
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
                # A registry that does not find its own entry makes every account and queue again.
                await Streams(link).purge_subject(Stream.DIRECTORY, link.subjects.by_id(REGISTRY_ID))
    except BaseException:
        lifecycle.down(mesh)
        shutil.rmtree(mesh.folder)
        raise
