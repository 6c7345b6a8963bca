"""Hosts and broker URLs."""

import contextlib
import ipaddress
import re
from urllib.parse import urlsplit

from msgspec import Struct

from cotal.wire.errors import CotalError
from cotal.wire.names import quote

DEFAULT_PORT = 4222
LOOPBACK = "127.0.0.1"
EVERYWHERE = ("0.0.0.0", "::")


def check_host(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        if len(host) <= 253 and re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}", host, re.ASCII):
            return host.lower()
    raise CotalError(f"{quote(host)} is not a host: give a name or an IP address, without a port.")


class IdentityProvider(Struct, frozen=True):
    """The OpenID Connect provider that people sign in to a mesh through."""

    issuer: str
    client_id: str
    secret_file: str | None = None  # holds the client's secret, for a provider that wants one


def check_secure_url(text: str) -> str:
    """Checks that a URL uses TLS, or stays on this machine."""
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        if url.hostname and (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname))):
            return text
    raise CotalError(f"{quote(text, 200)} is not an https:// address, which an identity provider must have.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def url_for(host: str, port: int, *, tls: bool) -> str:
    return f"{'tls' if tls else 'nats'}://{host_port(host, port)}"


def split_url(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0:
            return check_host(parts.hostname), parts.port or DEFAULT_PORT
    except (ValueError, CotalError):
        pass
    raise CotalError("That is not a broker's address: write it as HOST or HOST:PORT.")
