"""The free functions that touch nothing outside the program."""

import hashlib
import json
import math
from collections.abc import Callable
from typing import Any, NoReturn

import rfc8785

from cotal.lang import arrays, limits, numbers, strings
from cotal.lang.arrays import Iteration
from cotal.lang.branch import Branch
from cotal.lang.data import Exporter, LogExporter, from_json, json_problem
from cotal.lang.errors import Fault
from cotal.lang.journal import Logged
from cotal.lang.members import field_name, fields_of
from cotal.lang.rules import milliseconds
from cotal.lang.values import (
    UNDEFINED,
    Array,
    Builtin,
    RecordValue,
    Value,
    builtins,
    expect,
    from_units,
    kind_of,
    to_number,
    to_string,
    to_units,
    truthy,
)


def _fields(branch: Branch, record: Value, user: str) -> list[tuple[str, Value]]:
    return fields_of(expect(record, RecordValue, user), branch)


def _length(_: Branch, value: Value) -> float:
    if type(value) not in (Array, str):
        raise Fault("L4016", f"len takes an array or a string, not {kind_of(value)}.")
    return float(len(value))


def _string_method(name: str, method: str, arity: int) -> Callable[..., Any]:
    def function(branch: Branch, text: Value, *arguments: Value) -> Any:
        texts = [to_string(argument) for argument in (*arguments, UNDEFINED, UNDEFINED)[:arity]]
        return strings.STRING_METHODS[method](branch, [expect(text, str, name), *texts])

    return function


def _extreme(choose: Callable[..., float], empty: float) -> Callable[..., float]:
    def function(branch: Branch, *values: Value) -> float:
        branch.meter.spend(len(values))
        found = [to_number(value) for value in values]
        if any(map(math.isnan, found)):
            return math.nan
        return choose(found, default=empty, key=lambda number: (number, math.copysign(1, number)))

    return function


def _parse(branch: Branch, text: Value) -> Value:
    def refuse(what: str) -> NoReturn:
        raise ValueError(f"{what} is not allowed")

    def record(fields: dict[str, Any]) -> dict[str, Any]:
        return refuse("the key __proto__") if "__proto__" in fields else fields

    text = to_string(text)
    values = text.count(",") + text.count("[") + text.count("{")
    branch.meter.spend(values)
    try:
        data = json.loads(text, parse_int=float, parse_constant=refuse, object_hook=record)
    except (ValueError, RecursionError) as error:
        raise Fault("L4016", f"json.parse cannot read this text: {error}.") from None
    if reason := json_problem(data):
        raise Fault("L4016", f"json.parse cannot read this text: {reason}.")
    return from_json(data, branch)


def _stringify(branch: Branch, value: Value) -> str:
    text = to_units(rfc8785.dumps(Exporter(branch, "json.stringify's argument", "L4016").copy(value)).decode())
    branch.reserve_text(len(text))
    return text


def _assert(_: Branch, condition: Value, message: Value) -> None:
    if not truthy(condition):
        text = "An assertion failed." if message is UNDEFINED else to_string(message)
        raise Fault("L4012", from_units(text[: limits.FAILURE_CHARS]))


def _log(branch: Branch, *values: Value) -> None:
    exporter = LogExporter(branch, "log's argument", "L4016")
    branch.meter.spend(10)
    branch.ledger.outputs.append(Logged(branch.path, [exporter.copy(value) for value in values]))


def _random(branch: Branch) -> float:
    draw = hashlib.sha256(f"{branch.ledger.pins.seed}\0{branch.path}\0{branch.draws}".encode()).digest()
    branch.draws += 1
    return int.from_bytes(draw[:6]) / 2**48


def _pick(branch: Branch, items: Value) -> Value:
    index = int(_random(branch) * len(expect(items, Array, "pick")))
    return items[index] if items else UNDEFINED


def _run(branch: Branch) -> Value:
    pins = branch.ledger.pins
    args = {} if pins.args is None else {"args": pins.args}
    return from_json({"id": pins.run, "programHash": pins.program_hash, "startedAt": pins.started_at, **args})


LIBRARY: dict[str, Value] = {
    "undefined": UNDEFINED,
    "json": RecordValue([("parse", Builtin(_parse)), ("stringify", Builtin(_stringify))], None),
    **builtins(
        {
            "keys": lambda branch, r: branch.array([key for key, _ in _fields(branch, r, "keys")]),
            "values": lambda branch, r: branch.array([value for _, value in _fields(branch, r, "values")]),
            "entries": lambda branch, r: branch.array([branch.array(pair) for pair in _fields(branch, r, "entries")]),
            "has": lambda branch, r, key: field_name(key, branch) in expect(r, RecordValue, "has"),
            "merge": lambda branch, a, b: RecordValue(
                _fields(branch, a, "merge") + _fields(branch, b, "merge"), branch
            ),
            "len": _length,
            "map": lambda branch, xs, f: Iteration(branch, "map", xs, f, free=True).map(),
            "filter": lambda branch, xs, f: Iteration(branch, "filter", xs, f, free=True).filter(),
            "find": lambda branch, xs, f: Iteration(branch, "find", xs, f, free=True).find(missing=None),
            "some": lambda branch, xs, f: Iteration(branch, "some", xs, f, free=True).until(True),
            "every": lambda branch, xs, f: Iteration(branch, "every", xs, f, free=True).until(False),
            "sort": lambda branch, xs, key: arrays.sort(branch, expect(xs, Array, "sort"), key),
            "slice": lambda branch, xs, start, end: arrays.section(branch, expect(xs, Array, "slice"), start, end),
            "concat": lambda branch, xs, ys: arrays.concat(branch, expect(xs, Array, "concat"), ys),
            "join": lambda branch, xs, separator: arrays.join(branch, expect(xs, Array, "join"), separator),
            "reverse": lambda branch, xs: branch.array(expect(xs, Array, "reverse")[::-1]),
            "unique": lambda branch, xs: arrays.unique(branch, expect(xs, Array, "unique")),
            "range": arrays.count_to,
            "sum": lambda branch, xs: arrays.total(branch, expect(xs, Array, "sum")),
            "split": _string_method("split", "split", 1),
            "trim": _string_method("trim", "trim", 0),
            "lower": _string_method("lower", "toLowerCase", 0),
            "upper": _string_method("upper", "toUpperCase", 0),
            "startsWith": _string_method("startsWith", "startsWith", 1),
            "endsWith": _string_method("endsWith", "endsWith", 1),
            "contains": _string_method("contains", "includes", 1),
            "replace": _string_method("replace", "replaceAll", 2),
            "min": _extreme(min, math.inf),
            "max": _extreme(max, -math.inf),
            "abs": lambda _, n: abs(to_number(n)),
            "floor": lambda _, n: numbers.floor(to_number(n)),
            "ceil": lambda _, n: -numbers.floor(-to_number(n)),
            "round": lambda _, n: numbers.round_half_up(to_number(n)),
            "parseNumber": lambda _, text: to_number(text),
            "assert": _assert,
            "log": _log,
            "random": _random,
            "randomInt": lambda branch, n: numbers.floor(_random(branch) * to_number(n)),
            "pick": _pick,
            "now": lambda branch: float(branch.clock),
            "duration": lambda _, text: float(milliseconds(expect(text, str, "duration"))),
            "run": _run,
        }
    ),
}
