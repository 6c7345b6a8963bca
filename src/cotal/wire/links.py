"""A join link: the broker, the space and the way in, as one string to paste."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from msgspec import Struct

from cotal.wire.addresses import host_port, split_url, url_for
from cotal.wire.authority import is_invitation
from cotal.wire.channels import check_pattern
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential, CredentialHolder, NKey, base64url
from cotal.wire.login import Login
from cotal.wire.names import LOCAL, check_space

_FORM = "cotal://[TOKEN@]HOST[:PORT]/SPACE[?channel=NAME], or cotals:// for TLS"


class JoinLink(Struct, frozen=True, kw_only=True):
    servers: tuple[str, ...]
    space: str
    tls: bool = False
    pin: str | None = None
    token: str | None = None  # a credential, as `link_for` packs it, or else an open mesh's shared token
    channels: tuple[str, ...] = ()

    @property
    def login(self) -> Login | None:
        """The login of the one principal that the link is for, if it carries a credential."""
        if not (self.token and "~" in self.token):
            return None
        jwt, _, seed = self.token.partition("~")
        try:
            credential = Credential.of(jwt, seed, "")
        except CotalError:
            credential = None
        if credential is None or not credential.intact:
            raise CotalError("The link's token is damaged or altered: copy the whole link again.", "unauthenticated")
        if credential.holder.space != self.space:
            raise CotalError(f"The link's token is for the space {credential.holder.space}, not {self.space}.")
        return Login(servers=self.servers, credential=credential, tls=self.tls, pin=self.pin)

    @property
    def invitation(self) -> Login | None:
        login = self.login
        return login if login and is_invitation(login.credential.holder) else None

    def anonymous_enroller(self) -> Login:
        """Makes a login that only an open mesh accepts, since its broker checks no credential."""
        claims = base64url(
            msgspec.json.encode({"cotal": CredentialHolder(f"{LOCAL}.enroller", self.space, "enroller")})
        ).decode()
        credential = Credential(f"e30.{claims}.", NKey("user"))
        return Login(servers=self.servers, credential=credential, token=self.token, tls=self.tls, pin=self.pin)


def link_for(login: Login) -> str:
    """Makes a link that carries this login's credential, or an open mesh's shared token. Keep it secret."""
    token = login.token or f"{login.credential.jwt}~{login.credential.key.seed}"
    first, *others = (host_port(*split_url(server)) for server in login.servers)
    scheme = "cotals" if login.tls or login.servers[0].startswith("tls:") else "cotal"
    query = "&".join([*([f"pin={login.pin}"] if login.pin else []), *(f"node={other}" for other in others)])
    return f"{scheme}://{f'{token}@' if token else ''}{first}/{login.space}{query and '?'}{query}"


def parse_link(text: str) -> JoinLink:
    """Parses a join link. No error repeats the link, which may hold a secret."""

    def malformed(fault: str) -> CotalError:
        return CotalError(f"The join link {fault}: write it as {_FORM}.")

    text = text.strip()
    if not text.isprintable() or " " in text:
        raise malformed("has a space or a line break in it")
    if not text.lower().startswith(("cotal://", "cotals://")):
        raise malformed("has the wrong scheme")
    try:
        url = urlsplit(text)
        query = parse_qsl(url.query, keep_blank_values=True)
        servers = [split_url(text), *(split_url(f"//{node}") for key, node in query if key == "node")]
    except (ValueError, CotalError):
        raise malformed("has a bad host or port") from None
    if url.password is not None:
        raise malformed("has a user and a password, which no Cotal mesh uses")
    if not (space := url.path.strip("/")) or "/" in space or url.fragment:
        raise malformed("does not name one space")
    if any(key not in ("channel", "node", "pin") for key, _ in query):
        raise malformed("has a parameter other than channel, node and pin")
    pin = dict(query).get("pin")
    if pin is not None and not (url.scheme == "cotals" and re.fullmatch(r"[A-Za-z0-9_-]{43}", pin)):
        raise malformed("has a damaged pin, or a pin without TLS")
    channels = (name for key, names in query if key == "channel" for name in names.split(","))
    return JoinLink(
        servers=tuple(url_for(*server, tls=False) for server in servers),
        pin=pin,
        space=check_space(space),
        tls=url.scheme == "cotals",
        token=unquote(url.username) if url.username else None,
        channels=tuple(dict.fromkeys(map(check_pattern, channels))),
    )
