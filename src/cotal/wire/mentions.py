"""Finds whom a person's words call out, as in "Thanks, @ann!"."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cotal.wire import limits
from cotal.wire.names import did_you_mean

_CODE = re.compile(
    r"^ {0,3}(`{3,}|~{3,})[^`\n]*\n.*?(?:^ {0,3}\1|\Z)|(?<!`)(`{1,2})(?!`)[^\n]+?\2", re.MULTILINE | re.DOTALL
)
_AT = re.compile(r"(?<![A-Za-z0-9_@/\\])@(?=\S)")  # not in a mail address, a path or a link
_GOES_ON = re.compile(r"[-./]?[a-z0-9_\u00c0-\u024f]")
_NAME = re.compile(r"\w+(?:[-.]\w+)*+(?![\w/])")  # "@types/node" is a package


class Mentions(NamedTuple):
    names: tuple[str, ...]
    warnings: tuple[str, ...]  # a sentence for each @word that is nobody's name


def find_mentions(text: str, known: Iterable[str]) -> Mentions:
    """Finds the known names after an @, outside code. Of two that fit, it takes the longer."""
    names, prose = sorted(known, key=len, reverse=True), _CODE.sub(" ", text)
    starts = (at.end() for at in _AT.finditer(prose))
    found, unknown = list[str](), list[str]()
    for start, _ in zip(starts, range(10 * limits.MENTIONS), strict=False):
        rest = prose[start : start + limits.NAME_CHARS + 2]
        if name := next((name for name in names if _begins(rest.casefold(), name.casefold())), None):
            found.append(name)
        elif word := _NAME.match(rest):
            unknown.append(word[0])
    typos = list(dict.fromkeys(unknown))[:5]
    warnings = (f"@{typo} is nobody's name, so it woke nobody.{did_you_mean(typo, names)}" for typo in typos)
    return Mentions(tuple(dict.fromkeys(found)), tuple(warnings))


def _begins(text: str, name: str) -> bool:
    return text.startswith(name) and not _GOES_ON.match(text, len(name))
