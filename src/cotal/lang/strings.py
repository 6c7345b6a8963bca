"""The methods of strings and numbers."""

import re
from collections.abc import Callable

from cotal.lang import numbers
from cotal.lang.branch import PAUSE, Branch
from cotal.lang.errors import Fault
from cotal.lang.numbers import WHITESPACE
from cotal.lang.values import (
    UNDEFINED,
    Array,
    Function,
    Routine,
    Value,
    builtins,
    check_length,
    from_units,
    to_integer,
    to_number,
    to_string,
    to_units,
)

_SUBSTITUTION = re.compile(r"(\$[$&`'])")


def at(_: Branch, items: str | Array, index: Value) -> Value:
    position = to_integer(index)
    return items[position] if -len(items) <= position < len(items) else UNDEFINED


def concat(branch: Branch, *pieces: Value) -> str:
    texts = [to_string(piece) for piece in pieces]
    branch.reserve_text(sum(map(len, texts)))
    return "".join(texts)


def split(branch: Branch, text: str, separator: Value, limit: Value) -> Array:
    most = None if limit is UNDEFINED else numbers.to_int32(to_number(limit)) % 2**32
    if separator is UNDEFINED:
        return branch.array([text][:most])
    separator = to_string(separator)
    count = text.count(separator)
    check_length(count if most is None else min(count, most), Array)
    pieces = text.split(separator, -1 if most is None else most)[:most] if separator else list(text[:most])
    branch.meter.spend(len(pieces) / 4)
    return branch.array(pieces)


def replace(branch: Branch, text: str, pattern: Value, replacement: Value, *, every: bool) -> Routine[str]:
    pattern = to_string(pattern)
    template = None if isinstance(replacement, Function) else _SUBSTITUTION.split(to_string(replacement))
    pieces: list[str] = []
    length, done, found = len(text), 0, text.find(pattern)
    while found >= 0:
        pieces.append(text[done:found])
        done = found + len(pattern)
        length -= len(pattern)
        for piece in template or [to_string((yield from branch.call(replacement, pattern, float(found), text)))]:
            if template and piece in ("$$", "$&", "$`", "$'"):
                piece = _substitute(piece[1], text, found, done)
            pieces.append(piece)
            length += len(piece)
            check_length(length, str)
            if branch.meter.spend(0.5):
                yield PAUSE
        found = text.find(pattern, done if pattern else done + 1) if every else -1
    branch.reserve_text(length)
    return "".join([*pieces, text[done:]])


def _substitute(sign: str, text: str, start: int, end: int) -> str:
    return "$" if sign == "$" else text[{"`": slice(start), "&": slice(start, end), "'": slice(end, None)}[sign]]


def _clamp(text: str, index: Value, default: int = 0) -> int:
    return max(0, min(to_integer(index, default), len(text)))


def _index_of(_: Branch, text: str, wanted: Value, start: Value) -> float:
    return float(text.find(to_string(wanted), _clamp(text, start)))


def _last_index_of(_: Branch, text: str, wanted: Value, start: Value) -> float:
    wanted, position = to_string(wanted), to_number(start)
    head = text[: _clamp(text, position) + len(wanted)] if position == position else text
    found = head[::-1].find(wanted[::-1])  # `rfind` can take quadratic time; `find` cannot
    return float(len(head) - found - len(wanted)) if found >= 0 else -1.0


def _substring(_: Branch, text: str, start: Value, end: Value) -> str:
    first, last = sorted((_clamp(text, start), _clamp(text, end, len(text))))
    return text[first:last]


def _repeat(branch: Branch, text: str, count: Value) -> str:
    times = to_integer(count)
    if times < 0 or to_number(count) == float("inf"):
        raise Fault("L4016", "repeat takes a count that is finite and not negative.")
    branch.reserve_text(len(text) * times)
    return text * times


def _padding(branch: Branch, text: str, length: Value, filler: Value) -> str:
    missing = to_integer(length) - len(text)
    filler = " " if filler is UNDEFINED else to_string(filler)
    if missing <= 0 or not filler:
        return ""
    branch.reserve_text(len(text) + missing)
    return str(filler * (missing // len(filler) + 1))[:missing]


def _recase(change: Callable[[str], str]) -> Callable[[Branch, str], str]:
    def method(branch: Branch, text: str) -> str:
        branch.meter.spend(0 if text.isascii() else len(text) / 4)
        changed = to_units(change(from_units(text, keep_halves=True)))
        check_length(len(changed), str)
        return changed

    return method


def _digits(branch: Branch, text: str) -> str:
    branch.meter.spend(len(text) / 2)
    return text


STRING_METHODS = builtins(
    {
        "trim": lambda _, s: s.strip(WHITESPACE),
        "trimStart": lambda _, s: s.lstrip(WHITESPACE),
        "trimEnd": lambda _, s: s.rstrip(WHITESPACE),
        "toLowerCase": _recase(str.lower),
        "toUpperCase": _recase(str.upper),
        "startsWith": lambda _, s, part, start: s.startswith(to_string(part), _clamp(s, start)),
        "endsWith": lambda _, s, part, end: s.endswith(to_string(part), 0, _clamp(s, end, len(s))),
        "includes": lambda branch, s, part, start: _index_of(branch, s, part, start) >= 0,
        "indexOf": _index_of,
        "lastIndexOf": _last_index_of,
        "slice": lambda _, s, start, end: s[to_integer(start) : to_integer(end, len(s))],
        "substring": _substring,
        "split": split,
        "replace": lambda branch, s, old, new: replace(branch, s, old, new, every=False),
        "replaceAll": lambda branch, s, old, new: replace(branch, s, old, new, every=True),
        "repeat": _repeat,
        "padStart": lambda branch, s, length, filler: _padding(branch, s, length, filler) + s,
        "padEnd": lambda branch, s, length, filler: s + _padding(branch, s, length, filler),
        "at": at,
        "charAt": lambda _, s, index: s[i] if 0 <= (i := to_integer(index)) < len(s) else "",
        "concat": concat,
    }
)
NUMBER_METHODS = builtins(
    {
        "toFixed": lambda branch, n, digits: _digits(branch, numbers.to_fixed(n, to_integer(digits))),
        "toString": lambda branch, n, radix: _digits(branch, numbers.to_radix(n, to_integer(radix, 10))),
        "toPrecision": lambda branch, n, digits: _digits(
            branch, to_string(n) if digits is UNDEFINED else numbers.to_precision(n, to_integer(digits))
        ),
    }
)
