"""The secret in a mesh's store, from which all its signing keys derive."""

import re
from pathlib import Path

from cotal.broker.signing import SigningKeys
from cotal.wire.errors import CotalError


def secret_file(store: Path) -> Path:
    return store / "secret"


def read_secret(store: Path, space: str) -> str:
    """Reads the secret, and refuses any but the one that the store was made with.

    Under another, the broker would open new accounts and the mesh would seem empty.
    """
    file = secret_file(store)
    found = re.search(rb"[0-9a-f]{64}", file.read_bytes()) if file.exists() else None
    if found and _opens_store(store, space, secret := found[0].decode()):
        return secret
    raise CotalError(
        f"{file} is {'damaged' if file.exists() else 'missing'}, and the stored mail cannot be opened without it: "
        f"put back a copy of it, or move {store.parent} away and restore a backup or start afresh.",
        "failed-precondition",
    )


def _opens_store(store: Path, space: str, secret: str) -> bool:
    """Tells whether a secret fits the store, in which each account's folder is named after the account's key."""
    keys = SigningKeys(bytes.fromhex(secret), space)
    stored = {folder.name for folder in store.glob("jetstream/A*")}
    return not stored or bool(stored & {keys.space_account.public, keys.system_account.public})
