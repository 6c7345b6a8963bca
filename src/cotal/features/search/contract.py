"""Full-text search: the command, and the query language."""

import re

from cotal.wire import limits
from cotal.wire.commands import Command, Contract
from cotal.wire.errors import CotalError
from cotal.wire.names import quote

SYNTAX = 'Use words, "a phrase", prefix*, -without and OR.'

_TERM = re.compile(r'(-?)(?:"([^"]*)"|([^\s"]+))(\*?)')
_WORD = re.compile(r"[^\W_]+")
# Thai, Lao, Burmese, Khmer, kana, Han and Hangul: scripts in which no space marks a word's end.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)
BREAK = "\x02"  # FTS5 ends a word at it
_PREFIX_CHARS = 3  # a shorter prefix would read a good part of the whole index


class SearchQuery(Contract, frozen=True):
    text: str
    channel: str | None = None  # a channel or pattern; without it, every channel and the caller's own DMs
    dms: bool = False  # only DMs and role requests
    sender: str | None = None  # a name
    since: int | None = None  # epoch milliseconds
    limit: int = 10
    skip: int = 0  # the hits of earlier pages


class Hit(Contract, frozen=True):
    id: str
    seq: int
    ts: int
    sender: str  # a name
    to: str  # #channel, @role or a name
    excerpt: str
    sender_id: str = ""
    target: str = ""  # a channel, an id or @role


class Hits(Contract, frozen=True):
    hits: tuple[Hit, ...] = ()  # best first
    more: bool = False


SEARCH = Command("registry", "search", SearchQuery, Hits, "anyone", "read", timeout=60)


def with_breaks(text: str) -> str:
    """Makes each letter of an unspaced script a word, so that any run of them is found as a phrase."""
    return text if text.isascii() else _UNSPACED.sub(rf"{BREAK}\g<0>{BREAK}", text)


def _term(text: str, *, prefix: bool) -> str:
    last = _WORD.findall(text)[-1]
    if prefix and last.isascii() and len(last) < _PREFIX_CHARS:
        raise CotalError(f"{quote(text)} is too short a prefix: give {_PREFIX_CHARS} or more letters before the *.")
    return f'"{with_breaks(text)}"{"*" if prefix else ""}'


def match_expression(text: str) -> str:
    """Translates a query for FTS5. Every term is quoted, so `foo.py` or `a:b` is text to find and never syntax."""
    if len(text) > limits.QUERY_CHARS:
        raise CotalError(f"A query may have {limits.QUERY_CHARS} characters, not {len(text):,}: shorten it.")
    if text.count('"') % 2:
        raise CotalError(f"The query {quote(text)} has a quotation mark that is not closed. {SYNTAX}")
    required: list[list[str]] = []
    excluded: list[str] = []
    either = False
    for minus, phrase, word, star in _TERM.findall(text.replace("\0", " ")):
        if word in ("OR", "AND") and not minus:
            either = word == "OR"
            if either and not required:
                break
        elif _WORD.search(phrase or word):
            term = _term(phrase or word, prefix=bool(star) or word.endswith("*"))
            if minus and not word.startswith("-"):  # --force is an option that someone is looking for
                excluded.append(term)
            elif either:
                required[-1].append(term)
                either = False
            else:
                required.append([term])
    if either:
        raise CotalError(f"In {quote(text)}, OR needs a word on each side. {SYNTAX}")
    if not required:
        raise CotalError(f"The query {quote(text)} has no word to look for. {SYNTAX}")
    wanted = " AND ".join(f"({' OR '.join(terms)})" for terms in required)
    return f"({wanted}) NOT ({' OR '.join(excluded)})" if excluded else wanted
