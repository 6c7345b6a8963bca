"""TLS to a broker whose certificate is known by its fingerprint, and not by an authority's word."""

import functools
import logging
import ssl
from hashlib import sha256

from cotal.wire.keys import base64url

# nats-py does not tell asyncio's reader that it has moved to TLS, so asyncio complains whenever a connection closes.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received() has no effect" not in str(record.msg))


def fingerprint(der: bytes) -> str:
    return base64url(sha256(der).digest()).decode()


@functools.cache
def client_context(pin: str | None) -> ssl.SSLContext:
    """Makes a TLS context. A pin replaces the checks of name, issuer and dates, so a wrong clock does no harm."""
    if pin is None:
        return ssl.create_default_context()

    class Pinned(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            if fingerprint(self.getpeercert(binary_form=True) or b"") != pin:
                error = ssl.SSLCertVerificationError()
                error.verify_message = "it is not the one that the link pins"
                raise error

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode, context.sslobject_class = False, ssl.CERT_NONE, Pinned
    return context
