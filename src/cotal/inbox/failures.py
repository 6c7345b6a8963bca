"""Why a turn failed. The kind decides whether it is tried again for as long as that takes.

An adapter takes the kind from its host's own error types. These functions serve where a host gives less than that.
"""

import re
from typing import Literal

# limit: a rate or usage limit.   outage: the provider or the network is down.   login: a key, login or bill is bad.
FailureKind = Literal["limit", "outage", "login", "other"]
TEMPORARY: tuple[FailureKind, ...] = ("limit", "outage")

# A status starts the text or one of its clauses, or is labelled. Any other number may be a count.
_STATUS = re.compile(r"""(?:^|: |\(|\b(?:HTTP|status|code|error)["']?[ :=]+)([45]\d\d)(?![\w.,]\d|\w| tokens)""", re.I)
_WORDS: dict[FailureKind, str] = {
    "login": r"api.?key|unauthori[sz]ed|authenticat|\b(log|sign).?in\b|credit balance|insufficient.quota",
    "limit": r"(rate|usage|session|weekly).?limit|hit your limit|too many requests|resource.?exhausted",
    "outage": r"overloaded|high demand|at capacity|service.?unavailable|internal server error|fetch failed|timed.?out"
    r"|(connection|network|socket) (error|refused|reset|closed|hang up)|(unable to|cannot|could not) connect"
    r"|disconnected|error sending request|\bE(CONN[A-Z]+|NOTFOUND|AI_AGAIN|NETUNREACH)",
}


def kind_of_status(status: int) -> FailureKind:
    """Returns the kind of failure that a provider's HTTP status stands for."""
    if status in (401, 402, 403):
        return "login"
    if status == 429:
        return "limit"
    return "outage" if status == 408 or status >= 500 else "other"


def status_in(reason: str) -> int | None:
    """Finds the HTTP status that a failure's text gives."""
    return int(found[1]) if (found := _STATUS.search(reason)) else None


def kind_of_text(reason: str) -> FailureKind:
    """Returns the kind of a failure that came only as text. An HTTP status in it outranks its words."""
    if status := status_in(reason):
        return kind_of_status(status)
    return next((kind for kind, words in _WORDS.items() if re.search(words, reason, re.IGNORECASE)), "other")
