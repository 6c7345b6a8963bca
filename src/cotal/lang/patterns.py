"""The `matches` pattern of a message event."""

import functools
import re
from collections.abc import Callable

from cotal.lang import limits
from cotal.lang.errors import Fault, brief

_AUTOMATON_BYTES = 200_000
_LITERAL = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]|(?<=\()\?:", re.DOTALL)


def matches(pattern: str, text: str) -> bool:
    return compile_pattern(pattern)(text)


@functools.lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """A test that takes time in proportion to the text, whatever the pattern."""
    import jsonschema_rs  # for its engine, which reads JavaScript's patterns and never backtracks

    if len(pattern) > limits.PATTERN_CHARS or not pattern.startswith("^"):
        raise _refusal(pattern, f"start it with ^ and keep it to {limits.PATTERN_CHARS} characters")
    if _repeats_a_repeat(pattern):
        raise _refusal(pattern, "do not repeat a group that has a repeat inside it")
    if sum(map(int, re.findall(r"([0-9]+),?\}", _LITERAL.sub("x", pattern)))) > limits.PATTERN_CHARS:
        raise _refusal(pattern, f"keep its counts to {limits.PATTERN_CHARS} in all, or use * or +")
    try:
        engine = jsonschema_rs.RegexOptions(size_limit=_AUTOMATON_BYTES)
        return jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=engine).is_valid
    except ValueError:
        raise _refusal(pattern, "check its syntax, and use no look-around, back-reference or large count") from None


def _repeats_a_repeat(pattern: str) -> bool:
    outline = _LITERAL.sub("x", pattern)
    opened = []
    for index, character in enumerate(outline):
        if character == "(":
            opened.append(index)
        elif character == ")" and opened:
            inside = outline[opened.pop() : index]
            if outline.startswith(("*", "+", "{"), index + 1) and re.search(r"[*+{]", inside):
                return True
    return False


def _refusal(pattern: str, fix: str) -> Fault:
    return Fault("L4016", f"{brief(pattern)} cannot be used for matches: {fix}.")
