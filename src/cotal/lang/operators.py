"""The unary and binary operators."""

import operator
from collections.abc import Callable

from cotal.lang import limits, numbers
from cotal.lang.branch import Branch
from cotal.lang.numbers import to_int32
from cotal.lang.values import UNDEFINED, Function, Value, strictly_equal, to_number, to_string, truthy

_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMERIC: dict[str, Callable[[float, float], Value]] = {
    **_ORDER,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": numbers.divide,
    "%": numbers.remainder,
    "**": numbers.power,
    "&": lambda a, b: float(to_int32(a) & to_int32(b)),
    "|": lambda a, b: float(to_int32(a) | to_int32(b)),
    "^": lambda a, b: float(to_int32(a) ^ to_int32(b)),
    "<<": lambda a, b: float(to_int32(to_int32(a) << (to_int32(b) & 31))),
    ">>": lambda a, b: float(to_int32(a) >> (to_int32(b) & 31)),
    ">>>": lambda a, b: float(to_int32(a) % 2**32 >> (to_int32(b) & 31)),
    "===": operator.eq,
    "!==": operator.ne,
}
_TYPES = {bool: "boolean", float: "number", str: "string", type(UNDEFINED): "undefined"}


def binary(symbol: str, left: Value, right: Value, branch: Branch) -> Value:
    if type(left) is float and type(right) is float:
        return _NUMERIC[symbol](left, right)
    if symbol == "+" and (type(left) is str or type(right) is str):
        left, right = to_string(left), to_string(right)
        branch.reserve_text(len(left) + len(right))
        return left + right
    _read(left, branch)
    _read(right, branch)
    if symbol in ("===", "!=="):
        return strictly_equal(left, right) == (symbol == "===")
    if symbol in _ORDER and type(left) is str and type(right) is str:
        return _ORDER[symbol](left, right)
    return _NUMERIC[symbol](to_number(left), to_number(right))


def unary(symbol: str, value: Value, branch: Branch) -> Value:
    if symbol == "!":
        return not truthy(value)
    if symbol == "typeof":
        return "function" if isinstance(value, Function) else _TYPES.get(type(value), "object")
    _read(value, branch)
    number = to_number(value)
    return number if symbol == "+" else -number if symbol == "-" else float(~to_int32(number))


def _read(value: Value, branch: Branch) -> None:
    if type(value) is str:
        branch.meter.spend(len(value) / limits.UNITS_PER_STEP)
