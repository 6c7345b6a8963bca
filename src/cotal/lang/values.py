"""A program's values, and JavaScript's rules for comparing and converting them.

Numbers are always floats. Strings hold UTF-16 units, so an emoji is two characters until it leaves the program.
"""

import enum
import inspect
import json
import re
from collections.abc import Callable, Generator, Iterable
from typing import Any, Final, TypeAlias, TypeVar

from cotal.lang import limits
from cotal.lang.errors import Fault
from cotal.lang.numbers import format_number, parse_number

T = TypeVar("T")

Value: TypeAlias = Any  # None, UNDEFINED, bool, float, str, Array, RecordValue or Function
Routine: TypeAlias = Generator[Any, Any, T]  # code that may call a function or wait; branch.py lists what it yields


class Undefined(enum.Enum):
    UNDEFINED = enum.auto()


UNDEFINED: Final = Undefined.UNDEFINED


class Array(list[Value]):
    """An array. `owner` is the one branch that may write to it, or None once it is frozen."""

    __slots__ = ("owner",)

    def __init__(self, items: Iterable[Value], owner: object) -> None:
        super().__init__(items)
        self.owner = owner


class RecordValue(dict[str, Value]):
    """A record. `owner` is as for an array."""

    __slots__ = ("owner",)

    def __init__(self, fields: Iterable[tuple[str, Value]], owner: object) -> None:
        super().__init__(fields)
        self.owner = owner

    def fields(self) -> list[tuple[str, Value]]:
        """Lists the fields in JavaScript's order: index-like keys ascending, then the rest as they were added."""
        indexes = sorted((at, key) for key in self if (at := as_index(key)) is not None)
        if not indexes:
            return list(self.items())
        return list(({key: None for _, key in indexes} | self).items())


class Function:
    __slots__ = ()


class Builtin(Function):
    """A Python function of the branch and the arguments, which returns a value or a `Routine` for one."""

    __slots__ = ("_arity", "_body", "_variadic")

    def __init__(self, body: Callable[..., Any]) -> None:
        parameters = inspect.signature(body).parameters.values()
        self._body = body
        self._arity = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters) - 1
        self._variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)

    def __call__(self, branch: object, arguments: list[Value]) -> Any:
        missing = self._arity - len(arguments)
        if missing > 0:
            return self._body(branch, *arguments, *[UNDEFINED] * missing)
        return self._body(branch, *(arguments if self._variadic else arguments[: self._arity]))


def builtins(bodies: dict[str, Callable[..., Any]]) -> dict[str, Builtin]:
    return {name: Builtin(body) for name, body in bodies.items()}


_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_INDEX = re.compile("0|[1-9][0-9]{0,9}")
_KINDS = {bool: "a boolean", float: "a number", str: "a string", Array: "an array", RecordValue: "a record"}


def to_units(text: str) -> str:
    """Splits each character beyond U+FFFF into its two surrogates."""
    if text.isascii() or not _ASTRAL.search(text):
        return text
    # Both directions go through escapes, because Python's UTF-16 codec is very slow on surrogates.
    return json.dumps(text)[1:-1].encode().decode("unicode_escape")


def from_units(units: str, *, keep_halves: bool = False) -> str:
    """Joins pairs of surrogates. Half a pair becomes U+FFFD, unless it is to be kept."""
    if units.isascii() or not _SURROGATE.search(units):
        return units
    text: str = json.loads(json.dumps(units))
    return text if keep_halves else _SURROGATE.sub("\ufffd", text)


def as_index(key: str) -> int | None:
    return int(key) if _INDEX.fullmatch(key) and int(key) < 2**32 - 1 else None


def is_nullish(value: Value) -> bool:
    return value is None or value is UNDEFINED


def kind_of(value: Value) -> str:
    return to_string(value) if is_nullish(value) else _KINDS.get(type(value), "a function")


def truthy(value: Value) -> bool:
    kind = type(value)
    if kind is bool or kind is str:
        return bool(value)
    if kind is float:
        return bool(value == value and value != 0)
    return not is_nullish(value)


def strictly_equal(left: Value, right: Value) -> bool:
    kind = type(left)
    return kind is type(right) and (left == right if kind is float or kind is str else left is right)


def to_number(value: Value) -> float:
    if type(value) is float:
        return value
    if type(value) is str:
        return parse_number(value)
    if value is UNDEFINED:
        return float("nan")
    if value is None or type(value) is bool:
        return float(value is True)
    raise _no_conversion(value, "a number")


def to_string(value: Value) -> str:
    if type(value) is str:
        return value
    if type(value) is float:
        return format_number(value)
    if type(value) is bool:
        return "true" if value else "false"
    if is_nullish(value):
        return "null" if value is None else "undefined"
    raise _no_conversion(value, "text")


def to_integer(value: Value, default: int = 0) -> int:
    """Towards zero, with the infinities as integers beyond any length."""
    if value is UNDEFINED:
        return default
    number = to_number(value)
    return int(max(-(2.0**53), min(number, 2.0**53))) if number == number else 0


def expect(value: Value, kind: type[T], user: str) -> T:
    if isinstance(value, kind):
        return value
    if kind is str:
        to_string(value)  # a container in a primitive's place has a code of its own
    raise Fault("L4016", f"{user} takes {_KINDS.get(kind, 'a function')}, not {kind_of(value)}.")


def check_writable(container: Array | RecordValue, branch: object) -> None:
    if container.owner is None:
        raise Fault("L2031", "This value went into or came out of an effect, so it is frozen: change a copy of it.")
    if container.owner is not branch:
        raise Fault("L2032", f"A branch changes {kind_of(container)} made outside it: return the data instead.")


def check_length(length: int, kind: type[str] | type[Array]) -> None:
    limit, unit = (limits.STRING_UNITS, "characters") if kind is str else (limits.ARRAY_ITEMS, "items")
    if length > limit:
        raise Fault("L4016", f"This would make {_KINDS[kind]} of more than {limit:,} {unit}: work in smaller pieces.")


def _no_conversion(value: Value, wanted: str) -> Fault:
    kind = kind_of(value).capitalize()
    return Fault("L4018", f"{kind} never converts to {wanted}: use one of its fields, or json.stringify it.")
