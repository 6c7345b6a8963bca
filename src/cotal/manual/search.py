"""Ranks the docs' sections for a query, by BM25."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

from msgspec import Struct

from cotal.manual.pages import DocPage, pages
from cotal.wire.names import quote

_RESULTS = 5
_EXCERPT_CHARS = 1_200
_HEADING_WEIGHT = 3


class Section(Struct, frozen=True):
    page: str
    heading: str
    text: str


def _terms(text: str) -> list[str]:
    """Splits text into terms. An identifier also counts by its parts, so `subscribe` finds `allowSubscribe`."""
    terms = []
    for word in re.findall(r"\w+", text):
        parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", word)
        terms += [word, *parts] if len(parts) > 1 else [word]
    return [term.lower().removesuffix("s") or term for term in terms]


def _sections(page: DocPage) -> Iterator[Section]:
    heading, fenced = page.title, False
    lines: list[str] = []
    for line in page.text.splitlines()[1:]:
        fenced ^= line.lstrip().startswith("```")
        if not fenced and re.match(r"#+ ", line):
            yield Section(page.name, heading, "\n".join(lines).strip())
            heading, lines = line.lstrip("# "), []
        else:
            lines.append(line)
    yield Section(page.name, heading, "\n".join(lines).strip())


@cache
def _index() -> list[tuple[Section, Counter[str]]]:
    return [
        (section, Counter(_terms(f"{section.page} {section.text}") + _terms(section.heading) * _HEADING_WEIGHT))
        for page in pages().values()
        for section in _sections(page)
        if section.text
    ]


def search(query: str) -> list[Section]:
    """Returns the best sections, each cut down to the lines that match best if it is long."""
    index, terms = _index(), set(_terms(query[:1000]))
    usual = sum(counts.total() for _, counts in index) / len(index)
    found_in = {term: sum(term in counts for _, counts in index) for term in terms}
    rarity = {term: math.log(1 + (len(index) - found + 0.5) / (found + 0.5)) for term, found in found_in.items()}

    def score(counts: Counter[str]) -> float:
        damping = 1.2 * (0.25 + 0.75 * counts.total() / usual)
        return sum(rarity[term] * counts[term] / (counts[term] + damping) for term in terms)

    ranked = sorted(((score(counts), section) for section, counts in index), key=lambda pair: -pair[0])
    return [_excerpt(section, rarity) for points, section in ranked[:_RESULTS] if points > 0]


def _excerpt(section: Section, rarity: dict[str, float]) -> Section:
    if len(section.text) <= _EXCERPT_CHARS:
        return section
    lines = section.text.splitlines()
    best = max(range(len(lines)), key=lambda at: sum(rarity.get(term, 0) for term in set(_terms(lines[at]))))
    rest = "\n".join(lines[best:])
    cut = ("…\n" if best else "") + rest[:_EXCERPT_CHARS] + ("…" if len(rest) > _EXCERPT_CHARS else "")
    return Section(section.page, section.heading, cut)


def results(query: str) -> str:
    found = [f"## {section.heading} (page: {section.page})\n{section.text}" for section in search(query)]
    return "\n\n".join(found) or f"Nothing in the docs matches {quote(query)}: try other words, or the index."
