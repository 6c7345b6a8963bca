"""Checks the broker's files before it opens them.

Left to itself, the broker drops a damaged block of messages without a word, and refuses every login to an account
whose file is damaged.
"""

import contextlib
import zlib
from pathlib import Path

import msgspec

from cotal.broker.signing import SigningKeys
from cotal.wire.errors import CotalError
from cotal.wire.subjects import Stream
from cotal.workspace.files import write_json
from cotal.workspace.meshes import Mesh

_CHECKSUMS_FILE = "checksums.json"  # it exists only from `cotal down` until the next start


def remove_damaged_accounts(mesh: Mesh, keys: SigningKeys) -> bool:
    """Deletes spoiled accounts, for the registry to make again, and says whether there were any."""
    damaged = [file for file in mesh.store.glob("accounts/*.jwt") if not keys.has_signed(file.read_bytes())]
    for file in damaged:
        file.unlink()
    return bool(damaged)


def _checksum(block: Path) -> int | None:
    return zlib.crc32(block.read_bytes()) if block.is_file() else None


def record_checksums(mesh: Mesh) -> None:
    """Notes the checksum of each block of messages. Call it once the broker has stopped.

    A cluster's node needs none, since it gets what it lacks from the others.
    """
    if mesh.nodes or (mesh.store / _CHECKSUMS_FILE).exists():
        return
    with contextlib.suppress(CotalError, OSError):  # a full or failing disk must not keep a mesh from stopping
        blocks = mesh.store.glob("jetstream/*/streams/*/msgs/*.blk")
        lasting = [block for block in blocks if block.parent.parent.name != Stream.PRESENCE]
        if checksums := {str(block.relative_to(mesh.store)): _checksum(block) for block in lasting}:
            write_json(mesh.store / _CHECKSUMS_FILE, checksums, private=True)


def verify_checksums(mesh: Mesh) -> None:
    """Raises if a block of messages has changed since the mesh was stopped."""
    file = mesh.store / _CHECKSUMS_FILE
    try:
        checksums = msgspec.json.decode(file.read_bytes(), type=dict[str, int])
    except (FileNotFoundError, ValueError):
        return
    for name, checksum in checksums.items():
        if _checksum(block := mesh.store / name) != checksum:
            raise CotalError(
                f"{block} is damaged or missing, and holds stored messages: put back a copy of it, or restore a "
                f"backup. To start with whatever is left, delete {file}.",
                "failed-precondition",
            )


def forget_checksums(mesh: Mesh) -> None:
    """Deletes the checksums. Call it just before the broker starts, since the broker changes the blocks."""
    (mesh.store / _CHECKSUMS_FILE).unlink(missing_ok=True)
