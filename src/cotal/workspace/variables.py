"""A login as COTAL_* variables: reading one from them, and writing one for a launch."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.names import check_space
from cotal.workspace.files import write_text
from cotal.workspace.meshes import following, named_mesh, read_credential

if TYPE_CHECKING:
    from cotal.wire.links import JoinLink


def flag(environ: Mapping[str, str], name: str) -> bool:
    value = environ.get(name, "").lower()
    if value not in ("", "1", "true", "yes", "on", "0", "false", "no", "off"):
        raise CotalError(f"{name} is {value!r}: set it to 1 or 0.")
    return value in ("1", "true", "yes", "on")


def login_from(environ: Mapping[str, str], creds: str | None = None) -> Login | None:
    """Reads the login from a credential file, named here or by COTAL_CREDS, or else from COTAL_LINK, if any."""
    link = link_from(environ)
    if not (path := creds or environ.get("COTAL_CREDS")):
        return link.login if link and not link.invitation else None
    if not creds and "COTAL_TRANSCRIPT" in environ and not Path(path).exists():  # which only a launcher sets
        raise CotalError(
            f"This shell has the COTAL_* variables of {environ.get('COTAL_NAME', 'an agent')}, whose launch has ended: "
            "open a new shell or tmux pane.",
            "unauthenticated",
        )
    credential = read_credential(Path(path).expanduser())
    if link and link.space != credential.holder.space:
        raise CotalError(f"{path} is for the space {credential.holder.space}, and the link is for {link.space}.")
    token, tls, pin = environ.get("COTAL_TOKEN"), flag(environ, "COTAL_TLS"), environ.get("COTAL_TLS_PIN") or None
    if link:
        return Login(servers=link.servers, credential=credential, token=token, tls=link.tls, pin=link.pin)
    if servers := _servers(environ):
        return following(Login(servers=servers, credential=credential, token=token, tls=tls or bool(pin), pin=pin))
    local = named_mesh(credential.holder.space).login_with(credential)
    return msgspec.structs.replace(local, tls=tls or local.tls)


def _servers(environ: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, environ.get("COTAL_SERVERS", "").split(","))))


def link_from(environ: Mapping[str, str]) -> "JoinLink | None":
    """Reads COTAL_LINK, with the single variables on top. They can add TLS, and never take it away."""
    if not environ.get("COTAL_LINK"):
        return None
    from cotal.wire.links import JoinLink, parse_link

    link = parse_link(environ["COTAL_LINK"])
    return JoinLink(
        servers=_servers(environ) or link.servers,
        space=check_space(environ.get("COTAL_SPACE") or link.space),
        tls=flag(environ, "COTAL_TLS") or link.tls,
        pin=link.pin or environ.get("COTAL_TLS_PIN") or None,
        token=environ.get("COTAL_TOKEN") or link.token,
        channels=() if "COTAL_SUBSCRIBE" in environ else link.channels,
    )


def login_variables(login: Login, creds: Path) -> dict[str, str]:
    """Writes a login's credential to `creds`, and gives the variables from which `login_from` reads it all back."""
    write_text(creds, login.credential.text, private=True)
    extra = {"COTAL_TOKEN": login.token, "COTAL_TLS": "1" if login.tls else None, "COTAL_TLS_PIN": login.pin}
    variables = {"COTAL_CREDS": str(creds), "COTAL_SERVERS": ",".join(login.servers), "COTAL_SPACE": login.space}
    return variables | {"COTAL_ID": login.id} | {name: value for name, value in extra.items() if value}
