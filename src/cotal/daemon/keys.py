"""The secrets in a mesh's store: the one that all signing keys derive from, and a generated TLS certificate."""

import os
import ssl
from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from cotal.broker.secret import read_secret, secret_file
from cotal.broker.signing import SigningKeys
from cotal.mesh.tls import fingerprint
from cotal.wire.addresses import is_loopback
from cotal.wire.errors import CotalError
from cotal.workspace.files import read_text, write_text
from cotal.workspace.meshes import Mesh


def _certificate_file(mesh: Mesh) -> Path:
    return mesh.store / "tls.pem"


class MeshKeys(Struct, frozen=True):
    """A mesh's keys as they travel, in a backup or to a cluster's node."""

    secret: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    certificate: str | None

    @classmethod
    def of(cls, mesh: Mesh) -> Self:
        certificate = _certificate_file(mesh)
        return cls(read_secret(mesh.store, mesh.space), _read_certificate(mesh) if certificate.exists() else None)

    def install(self, mesh: Mesh) -> None:
        write_text(secret_file(mesh.store), self.secret, private=True)
        if self.certificate:
            write_text(_certificate_file(mesh), self.certificate, private=True)


def signing_keys_of(mesh: Mesh) -> SigningKeys:
    """Derives the mesh's signing keys. A new store gets its secret here."""
    if not (secret_file(mesh.store).exists() or (mesh.store / "jetstream").exists() or mesh.nodes):
        write_text(secret_file(mesh.store), os.urandom(32).hex(), private=True)
    return SigningKeys(bytes.fromhex(read_secret(mesh.store, mesh.space)), mesh.space)


def _read_certificate(mesh: Mesh) -> str:
    file = _certificate_file(mesh)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file, password="")
    except OSError:
        fix = "copy it from another node" if mesh.nodes else "put back a copy, or delete it and invite them again"
        raise CotalError(
            f"{file} is damaged or missing, and other machines know the mesh by it: {fix}.", "failed-precondition"
        ) from None
    return read_text(file)


def with_certificate(mesh: Mesh) -> tuple[Mesh, tuple[str, str] | None]:
    """Returns the mesh with its pin, and the certificate and key files to serve. Only loopback may go without."""
    if mesh.certificate or (is_loopback(mesh.host) and not mesh.nodes):
        return replace(mesh, pin=None), mesh.certificate
    from cotal.broker import certificates

    if not ((file := _certificate_file(mesh)).exists() or mesh.nodes):
        write_text(file, certificates.generate([mesh.host]), private=True)
    return replace(mesh, pin=fingerprint(certificates.der_of(_read_certificate(mesh)))), (str(file), str(file))
