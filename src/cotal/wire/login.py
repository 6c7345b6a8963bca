"""All that a client needs to reach a mesh."""

from collections.abc import Callable

from msgspec import Struct

from cotal.wire.keys import Credential

OPEN_USER = "anyone"  # on an open mesh; its password is the token


class Login(Struct, frozen=True, kw_only=True):
    """An open mesh issues credentials too, and its broker ignores them, so clients have one way in."""

    servers: tuple[str, ...]
    credential: Credential
    token: str | None = None
    tls: bool = False
    pin: str | None = None  # the fingerprint of the one certificate to accept
    locate: Callable[["Login"], "Login"] | None = None  # gives it afresh, for a mesh that may have moved

    @property
    def id(self) -> str:
        return self.credential.holder.id

    @property
    def space(self) -> str:
        return self.credential.holder.space
