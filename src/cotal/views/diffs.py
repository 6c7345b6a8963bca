"""Reads a unified diff into lines that know their file and number, so that one can be commented on."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from cotal.wire.text import for_terminal

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_LINE_CHARS = 2_000


class DiffLine(Struct, frozen=True):
    kind: Literal["file", "note", "added", "removed", "kept"]
    text: str
    file: str
    number: int | None = None  # in the new file or, for a removed line, in the old


def diff_lines(diff: str) -> Iterator[DiffLine]:
    for section in re.split(r"(?m)^diff --git ", diff)[1:]:
        header, hunk, body = section.partition("\n@@ ")
        title, *facts = header.removesuffix("\n").split("\n")
        names = [
            fact[4:].rstrip("\t") for fact in facts if fact.startswith(("--- ", "+++ ")) and fact[4:] != "/dev/null"
        ]
        file = _shown(re.sub(r'^("?)[ab]/', r"\1", names[-1]) if names else title.rpartition(" b/")[2])
        yield DiffLine("file", file, file)
        yield from (
            DiffLine("note", _shown(fact), file) for fact in facts if not fact.startswith(("index ", "--- ", "+++ "))
        )
        if hunk:
            yield from _hunk_lines(file, f"@@ {body}".removesuffix("\n").split("\n"))


def _hunk_lines(file: str, lines: list[str]) -> Iterator[DiffLine]:
    old = new = 0
    for text in map(_shown, lines):
        if start := _HUNK.match(text):
            old, new = int(start[1]), int(start[2])
        if start or text.startswith("\\"):
            yield DiffLine("note", text, file)
        elif text.startswith("-"):
            yield DiffLine("removed", text, file, old)
            old += 1
        else:
            added = text.startswith("+")
            yield DiffLine("added" if added else "kept", text, file, new)
            old, new = old + (not added), new + 1


def _shown(text: str) -> str:
    cut = f" … {len(text) - _LINE_CHARS:,} more characters" if len(text) > _LINE_CHARS else ""
    return for_terminal(text[:_LINE_CHARS].removesuffix("\r")) + cut


def comment_task(line: DiffLine, comment: str) -> str:
    """Writes the task that a comment on a line becomes."""
    where = f"{line.file}:{line.number}" + (" (a removed line)" if line.kind == "removed" else "")
    return f"Review comment on {where}: {comment.strip()}\n\nThe line:\n\n    {line.text[1:]}"
