"""The `matches` pattern of a message event."""

import functools
import re
from collections.abc import Callable, Iterator

from cotal.lang import limits
from cotal.lang.errors import Fault, brief

_AUTOMATON_BYTES = 1_000_000
_LITERAL = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]|(?<=\()\?:", re.DOTALL)
_REPEAT = re.compile(r"[*+]|\{(?:[0-9]+,)?([0-9]+),?\}")


def matches(pattern: str, text: str) -> bool:
    return compile_pattern(pattern)(text)


@functools.lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """Returns a test that takes time in proportion to the text, whatever the pattern."""
    import jsonschema_rs  # for its engine, which reads JavaScript's patterns and never backtracks

    if len(pattern) > limits.PATTERN_CHARS or not pattern.startswith("^"):
        raise _refusal(pattern, f"start it with ^ and keep it to {limits.PATTERN_CHARS} characters")
    repeats = list(_repeats(pattern))
    if any(re.search(r"[*+{]", part) for part, _ in repeats):
        raise _refusal(pattern, "do not repeat a group that has a repeat inside it")
    if sum(len(part) * count for part, count in repeats) > limits.PATTERN_CHARS:
        raise _refusal(pattern, f"let its counts cover {limits.PATTERN_CHARS} characters in all, or use * or +")
    try:
        engine = jsonschema_rs.RegexOptions(size_limit=_AUTOMATON_BYTES)
        return jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=engine).is_valid
    except ValueError:
        raise _refusal(pattern, "check its syntax, and use no look-around, back-reference or large count") from None


def _repeats(pattern: str) -> Iterator[tuple[str, int]]:
    """Yields each repeated part and its highest count (0 for * and +). A class or an escape is one character."""
    outline = _LITERAL.sub(lambda found: "" if found[0] == "?:" else "x", pattern)
    opened = []
    for index, part in enumerate(outline):
        if part == "(":
            opened.append(index)
        elif part == ")" and opened:
            part = outline[opened.pop() + 1 : index]
        if repeat := _REPEAT.match(outline, index + 1):
            yield part, int(repeat[1] or 0)


def _refusal(pattern: str, fix: str) -> Fault:
    return Fault("L4016", f"{brief(pattern)} cannot be used for matches: {fix}.")
