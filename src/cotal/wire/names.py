"""What may be called what. Each check returns its argument, or raises CotalError with the rule."""

import re
from unicodedata import normalize

from cotal.wire import limits
from cotal.wire.errors import CotalError

LOCAL = "local"
OPERATOR = "operator"
OPERATOR_ID = "local.operator"
REGISTRY_ID = "local.registry"
MANAGER_ID = "local.manager"  # the one in the daemon; on a cluster's further nodes it is numbered

_TOKEN = re.compile(r"[A-Za-z0-9_-]+")
_ID = re.compile(r"[A-Za-z0-9_]+\.[A-Za-z0-9_]+")


def quote(text: str, most: int = 80) -> str:
    """Makes someone's input safe and short enough to repeat in a message."""
    return repr(text if len(text) <= most else text[:most] + "…")


def is_token(text: str) -> bool:
    return _TOKEN.fullmatch(text) is not None


def is_id(text: str) -> bool:
    return len(text) <= limits.NAME_CHARS and _ID.fullmatch(text) is not None


def owner_of(principal: str) -> str:
    return principal.partition(".")[0]


def check_token(text: str, what: str, most: int = limits.NAME_CHARS) -> str:
    if len(text) > most or not is_token(text):
        raise CotalError(f"{quote(text)} is not a valid {what}: use 1 to {most} letters, digits, _ or -.")
    return text


def check_role(role: str) -> str:
    return check_token(role, "role")


def check_space(space: str) -> str:
    if space.startswith("-"):
        raise CotalError(f"{quote(space)} is not a valid space name: it may not start with -.")
    return check_token(space, "space name", limits.SPACE_CHARS)


def check_name(name: str) -> str:
    if not 0 < len(name) <= limits.NAME_CHARS or name != name.strip() or not name.isprintable() or {*name} & {*"/\\"}:
        raise CotalError(
            f"{quote(name)} is not a valid name: use 1 to {limits.NAME_CHARS} printable characters, "
            "with no / or \\ and no space at either end."
        )
    if name.startswith(("#", "@")):  # a private reply to it would go to everyone there
        raise CotalError(f"{quote(name)} is not a valid name: a leading # or @ is for a channel or a role.")
    return name


def check_user_endpoint(name: str) -> str:
    """Checks the name of a user's endpoint. One-word names belong to Cotal's own."""
    if "." not in name or len(name) > limits.NAME_CHARS or not all(map(is_token, name.split("."))):
        raise CotalError(f"{quote(name)} is not a valid endpoint name: use a dotted one, such as com.example.orders.")
    return name


def digest(text: str, length: int = 8) -> str:
    from hashlib import sha256

    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def name_key(name: str) -> str:
    """Turns a name into one subject token, which is the same whatever its case or the encoding of its accents."""
    folded = normalize("NFKC", name).casefold()
    return folded if is_token(folded) else f"{re.sub(r'[^a-z0-9_]+', '-', folded)[:40]}-{digest(folded, 16)}"


def did_you_mean(wanted: str, known: list[str]) -> str:
    """Offers the closest known names in a sentence with a leading space, or returns "" if none is close."""
    from difflib import get_close_matches

    by_folded = {name.casefold(): name for name in known}
    close = get_close_matches(wanted.casefold()[: limits.CHANNEL_CHARS], by_folded, n=3)
    return f" Did you mean {' or '.join(by_folded[name] for name in close)}?" if close else ""
