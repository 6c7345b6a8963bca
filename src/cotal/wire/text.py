"""Keeps other people's text inert wherever it is shown."""

import re
from collections.abc import Callable, Sequence

from cotal.wire.errors import CotalError

# Tags that a host or Cotal gives meaning to. Other markup stays as written, so that code arrives intact.
_FRAMING = re.compile(r"<(?=[^\w<]*(?:channel|system|cotal|run-context|task-notification))", re.IGNORECASE)
# Surrogates are how Python holds the bytes of a file name that are not UTF-8. No encoder takes them.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def for_model(text: str) -> str:
    """Escapes text so that it cannot open or close the tags around it."""
    return _FRAMING.sub("&lt;", for_terminal(text))


def for_terminal(text: str) -> str:
    """Replaces control characters. Newlines and tabs stay."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str, most: int = 200, escape: Callable[[str], str] = for_model) -> str:
    """Makes text one short line, safe for a model and for a terminal."""
    line = escape(" ".join(text[: most * 4].split()))
    return line if len(line) <= most else line[: most - 1] + "…"


def attribute(text: str, most: int = 256) -> str:
    """Escapes text to stand between the double quotes of a tag's attribute."""
    return one_line(text, most).replace('"', "&quot;").replace("<", "&lt;").replace(">", "&gt;")


def quoted(text: str) -> str:
    """Marks each line as another's words."""
    return "\n".join(f"> {line}" for line in text.splitlines())


def check_utf8(text: str, fix: str) -> str:
    """Returns the text, or raises if it has bytes that are not UTF-8, as an argument or a path may."""
    if found := re.search(r"\S{0,60}[\ud800-\udfff]\S{0,60}", text):
        raise CotalError(f'"{for_terminal(found[0])}" is not UTF-8 text: {fix}.')
    return text


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def split_list(text: str) -> tuple[str, ...]:
    """Splits a comma list, as variables and flags give it."""
    return tuple(item.strip() for item in text.split(",") if item.strip())


def some(names: Sequence[str], most: int = 10) -> str:
    """Lists the first few names, and counts the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
