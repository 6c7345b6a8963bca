"""A join link: the broker, the space and the way in, as one string to paste."""

from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from msgspec import Struct

from cotal.wire.channels import check_pattern
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential, Holder, Key, base64url
from cotal.wire.login import Login
from cotal.wire.names import LOCAL, check_space

_FORM = "cotal://[TOKEN@]HOST[:PORT]/SPACE[?channel=NAME], or cotals:// for TLS"


class JoinLink(Struct, frozen=True, kw_only=True):
    servers: tuple[str, ...]
    space: str
    tls: bool = False
    token: str | None = None  # a credential, as `link_for` packs it, or else a broker's shared token
    channels: tuple[str, ...] = ()

    @property
    def login(self) -> Login | None:
        """The login of the one principal that the link is for, if it carries a credential."""
        if not (self.token and self.token.startswith("eyJ") and "~" in self.token):
            return None
        jwt, _, seed = self.token.partition("~")
        credential = Credential.of(jwt, seed, "The link's token")
        if credential.holder.space != self.space:
            raise CotalError(f"The link's token is for the space {credential.holder.space}, not {self.space}.")
        return Login(servers=self.servers, credential=credential, tls=self.tls)

    def anonymous_enroller(self) -> Login:
        """A way in that only an open mesh accepts, since its broker checks no credential."""
        claims = base64url(msgspec.json.encode({"cotal": Holder(f"{LOCAL}.enroller", self.space, "enroller")})).decode()
        return Login(
            servers=self.servers, credential=Credential(f"e30.{claims}.", Key("user")), token=self.token, tls=self.tls
        )


def link_for(login: Login) -> str:
    """A link that carries this login, and so is as secret as its credential."""
    token, address = f"{login.credential.jwt}~{login.credential.key.seed}", urlsplit(login.servers[0])
    scheme = "cotals" if login.tls or address.scheme == "tls" else "cotal"
    return f"{scheme}://{token}@{address.netloc}/{login.space}"


def parse_link(text: str) -> JoinLink:
    """No error repeats the link, which may hold a secret."""

    def malformed(fault: str) -> CotalError:
        return CotalError(f"The join link {fault}: write it as {_FORM}.")

    text = text.strip()
    if not text.isprintable() or " " in text:
        raise malformed("has a space or a line break in it")
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        raise malformed("has a bad host or port") from None
    if url.scheme not in ("cotal", "cotals"):
        raise malformed("has the wrong scheme")
    if not url.hostname or port == 0:
        raise malformed("has a bad host or port")
    if url.password is not None:
        raise malformed("has a user and a password, which no Cotal mesh uses")
    if not (space := url.path.strip("/")) or "/" in space or url.fragment:
        raise malformed("does not name one space")
    query = parse_qsl(url.query, keep_blank_values=True)
    if any(key != "channel" for key, _ in query):
        raise malformed("has a parameter other than channel")
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return JoinLink(
        servers=(f"nats://{host}:{port or 4222}",),
        space=check_space(space),
        tls=url.scheme == "cotals",
        token=unquote(url.username) if url.username else None,
        channels=tuple(dict.fromkeys(check_pattern(name) for _, names in query for name in names.split(","))),
    )
