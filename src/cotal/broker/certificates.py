"""The broker's TLS certificate: a generated one, or the operator's."""

import contextlib
import ipaddress
import ssl
from collections.abc import Iterable
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cotal.wire.errors import CotalError


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def generate(hosts: Iterable[str]) -> str:
    """Makes a self-signed certificate and its key, as PEM. It never expires, or every pin would have to change."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=cotal")
    dates = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *dates)
        .add_extension(x509.SubjectAlternativeName(map(_name, hosts)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (certificate.public_bytes(pem) + private).decode()


def der_of(pem: str) -> bytes:
    return x509.load_pem_x509_certificate(pem.encode()).public_bytes(serialization.Encoding.DER)


def check(certificate: str, key: str, host: str) -> None:
    """Shakes hands in memory, to refuse what this machine's own clients would refuse."""
    context, there, back = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise CotalError(
            f"{certificate} and {key} are not a certificate and its key ({error.strerror}): "
            "give PEM files, with no passphrase."
        ) from None
    client = ssl.create_default_context().wrap_bio(back, there, server_hostname=host)
    server = context.wrap_bio(there, back, server_side=True)
    try:
        for side in (client, server) * 3:
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise CotalError(
            f"{certificate} is not good for {host} ({error.verify_message.rstrip('.')}): give --host a name that it "
            "covers, and name a private authority in SSL_CERT_FILE."
        ) from None
