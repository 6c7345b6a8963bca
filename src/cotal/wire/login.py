"""All that a client needs to reach a mesh."""

from msgspec import Struct

from cotal.wire.keys import Credential


class Login(Struct, frozen=True, kw_only=True):
    """An open mesh issues credentials too, and its broker ignores them, so clients have one way in."""

    servers: tuple[str, ...]
    credential: Credential
    token: str | None = None
    tls: bool = False

    @property
    def id(self) -> str:
        return self.credential.holder.id

    @property
    def space(self) -> str:
        return self.credential.holder.space
