"""The secrets in a mesh's store: the one that all signing keys derive from, and a generated TLS certificate."""

import os
from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from cotal.broker.authority import Authority
from cotal.mesh.tls import fingerprint
from cotal.wire.addresses import is_loopback
from cotal.wire.errors import CotalError
from cotal.workspace.files import read_text, write_text
from cotal.workspace.meshes import Mesh


def _secret_file(mesh: Mesh) -> Path:
    return mesh.store / "secret"


def _certificate_file(mesh: Mesh) -> Path:
    return mesh.store / "tls.pem"


class Keys(Struct, frozen=True):
    """As they travel, in a backup or to a cluster's node."""

    secret: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    certificate: str | None

    @classmethod
    def of(cls, mesh: Mesh) -> Self:
        certificate = _certificate_file(mesh)
        return cls(read_text(_secret_file(mesh)), read_text(certificate) if certificate.exists() else None)

    def install(self, mesh: Mesh) -> None:
        write_text(_secret_file(mesh), self.secret, private=True)
        if self.certificate:
            write_text(_certificate_file(mesh), self.certificate, private=True)


def authority_of(mesh: Mesh) -> Authority:
    file = _secret_file(mesh)
    if not file.exists():
        if (mesh.store / "jetstream").exists():
            raise CotalError(f"{file} is missing, and the stored mail cannot be opened without it: restore it.")
        write_text(file, os.urandom(32).hex(), private=True)
    return Authority(bytes.fromhex(read_text(file)), mesh.space)


def certified(mesh: Mesh) -> tuple[Mesh, tuple[str, str] | None]:
    """The mesh with its pin, and the files of the certificate and key to serve. Loopback alone may go without."""
    if mesh.certificate or (is_loopback(mesh.host) and not mesh.nodes):
        return replace(mesh, pin=None), mesh.certificate
    from cotal.broker import certificates

    if not (file := _certificate_file(mesh)).exists():
        write_text(file, certificates.generate([mesh.host]), private=True)
    return replace(mesh, pin=fingerprint(certificates.der_of(read_text(file)))), (str(file), str(file))
