"""Channel names and patterns: dot-separated segments, where `*` is any one segment and a final `>` is one or more."""

from collections.abc import Iterable

from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import is_token, name_key, quote

TRANSCRIPT_PREFIX = "tr-"
ALL_TRANSCRIPTS = "tr-*"


def check_pattern(pattern: str) -> str:
    *leading, last = pattern.split(".")
    valid = all(part == "*" or is_token(part) for part in leading) and (last in ("*", ">") or is_token(last))
    if not (valid or pattern == ALL_TRANSCRIPTS) or len(pattern) > limits.CHANNEL_CHARS:
        raise CotalError(
            f"{quote(pattern)} is not a valid channel: use letters, digits, _ or - in segments joined by dots, "
            f"at most {limits.CHANNEL_CHARS} characters in all."
        )
    return pattern


def check_channel(channel: str) -> str:
    if not is_concrete(check_pattern(channel)):
        raise CotalError(f"{quote(channel)} is a pattern: name one channel, without * or >.")
    return channel


def is_concrete(pattern: str) -> bool:
    return "*" not in pattern and ">" not in pattern


def transcript_channel(name: str) -> str:
    return TRANSCRIPT_PREFIX + name_key(name)


def is_transcript(channel: str) -> bool:
    return channel.startswith(TRANSCRIPT_PREFIX)


def covers(wide: str, narrow: str) -> bool:
    """Tells whether `wide` matches every channel that `narrow` matches. A channel is a pattern for itself.

    Only `tr-*` covers a transcript, and no other wildcard, because tool results hold secrets.
    """
    if is_transcript(narrow):
        return wide in (narrow, ALL_TRANSCRIPTS)
    outer, inner = wide.split("."), narrow.split(".")
    for theirs, ours in zip(outer, inner, strict=False):
        if theirs == ">":
            return True
        if ours == ">" or theirs not in ("*", ours):
            return False
    return len(outer) == len(inner)


def allows(patterns: Iterable[str], wanted: str) -> bool:
    return any(covers(pattern, wanted) for pattern in patterns)


def reduced(patterns: Iterable[str]) -> tuple[str, ...]:
    """Drops each pattern that another one covers. The broker refuses a list that keeps them."""
    unique = dict.fromkeys(patterns)
    wild = [pattern for pattern in unique if not is_concrete(pattern)]
    return tuple(p for p in unique if not any(other != p and covers(other, p) for other in wild))
