"""The methods of arrays, and the free functions that have no method behind them."""

from collections.abc import Callable, Iterable
from typing import Any

import rfc8785

from cotal.lang import limits
from cotal.lang.branch import PAUSE, Branch
from cotal.lang.data import LogExporter
from cotal.lang.errors import Fault
from cotal.lang.operators import binary
from cotal.lang.strings import at
from cotal.lang.values import (
    UNDEFINED,
    Array,
    Function,
    Routine,
    Value,
    builtins,
    check_length,
    check_writable,
    expect,
    is_nullish,
    to_integer,
    to_number,
    to_string,
    to_units,
    truthy,
)

MUTATORS = frozenset({"push", "pop", "shift", "unshift", "splice"})


class Iteration:
    """A method with a callback. The method passes it `(item, i, array)` and the free function `(item, i)`."""

    def __init__(self, branch: Branch, name: str, items: Value, callback: Value, *, free: bool = False) -> None:
        self._branch = branch
        self._items = expect(items, Array, name)
        self._callback = expect(callback, Function, name)
        self._extra = () if free else (items,)

    def map(self) -> Routine[Array]:
        results = [UNDEFINED] * len(self._items)
        for index in self._present():
            results[index] = yield from self._call(index)
        return self._branch.array(results)

    def flat_map(self) -> Routine[Array]:
        results = []
        for index in self._present():
            results.append((yield from self._call(index)))
        return concat(self._branch, *results)

    def for_each(self) -> Routine[Value]:
        for index in self._present():
            yield from self._call(index)
        return UNDEFINED

    def filter(self) -> Routine[Array]:
        kept = []
        for index in self._present():
            item = self._items[index]
            if truthy((yield from self._call(index))):
                kept.append(item)
        return self._branch.array(kept)

    def until(self, verdict: bool) -> Routine[bool]:
        """Calls back until it gets `verdict`: true for `some`, and false for `every`."""
        for index in self._present():
            if truthy((yield from self._call(index))) == verdict:
                return verdict
        return not verdict

    def find(self, *, last: bool = False, index: bool = False, missing: Value = UNDEFINED) -> Routine[Value]:
        for position in range(len(self._items))[:: -1 if last else 1]:
            item = self._item(position)
            if truthy((yield from self._call(position))):
                return float(position) if index else item
        return -1.0 if index else missing

    def reduce(self, initial: tuple[Value, ...]) -> Routine[Value]:
        if not initial and not self._items:
            raise Fault("L4016", "reduce of an empty array has no result: give it an initial value.")
        total = initial[0] if initial else self._items[0]
        for index in self._present(0 if initial else 1):
            total = yield from self._call(index, total)
        return total

    def _present(self, start: int = 0) -> Iterable[int]:
        # The callback may shorten the array.
        for index in range(start, len(self._items)):
            if index >= len(self._items):
                return
            yield index

    def _item(self, index: int) -> Value:
        return self._items[index] if index < len(self._items) else UNDEFINED

    def _call(self, index: int, *before: Value) -> Routine[Value]:
        return self._branch.call(self._callback, *before, self._item(index), float(index), *self._extra)


def concat(branch: Branch, *parts: Value) -> Array:
    branch.reserve_items(sum(len(part) if type(part) is Array else 1 for part in parts))
    joined = Array((), branch)
    for part in parts:
        joined += part if type(part) is Array else [part]
    return joined


def join(branch: Branch, items: Array, separator: Value) -> Routine[str]:
    separator = "," if separator is UNDEFINED else to_string(separator)
    texts = []
    for item in items:
        texts.append("" if is_nullish(item) else to_string(item))
        if branch.meter.spend(0.5):
            yield PAUSE
    branch.reserve_text(sum(map(len, texts)) + len(separator) * max(0, len(texts) - 1))
    return str(separator.join(texts))


def section(branch: Branch, items: Array, start: Value, end: Value) -> Array:
    return branch.array(items[to_integer(start) : to_integer(end, len(items))])


def total(branch: Branch, items: Array) -> Routine[Value]:
    result = 0.0
    for item in items:
        result = binary("+", result, item, branch)
        if branch.meter.spend(0.25):
            yield PAUSE
    return result


def unique(branch: Branch, items: Array) -> Routine[Array]:
    first: dict[object, Value] = {}
    for item in items:
        first.setdefault(_identity(item), item)
        if branch.meter.spend(0.5 + _weight(item)):
            yield PAUSE
    return branch.array(list(first.values()))


def sort(branch: Branch, items: Array, key: Value) -> Routine[Array]:
    if key is not UNDEFINED:
        expect(key, Function, "sort")
    ranked = []
    for index, item in enumerate(list(items)):
        rank = () if key is UNDEFINED else _rank(branch, (yield from branch.call(key, item, float(index))))
        ranked.append((*rank, *_rank(branch, item), index, item))
        if branch.meter.spend(6):
            yield PAUSE
    ranked.sort()
    return branch.array([row[-1] for row in ranked])


def _rank(branch: Branch, value: Value) -> tuple[int, Any]:
    if is_nullish(value):
        return int(value is None), 0
    if type(value) is bool:
        return 2, value
    if type(value) is float:
        return (3, value) if value == value else (4, 0)
    if type(value) is str:
        branch.meter.spend(_weight(value))
        return 5, value
    data = LogExporter(branch, "An item to sort", "L4016").copy(value)
    return 6 if type(value) is Array else 7, to_units(rfc8785.dumps(data).decode())


def _identity(item: Value) -> object:
    """Returns a key that is equal for two values when `includes` takes them to be the same."""
    if type(item) is float:
        return item if item == item else ()
    return item if type(item) is str else (id(item),)


def _weight(item: Value) -> float:
    return len(item) / limits.UNITS_PER_STEP if type(item) is str else 0


def _search(branch: Branch, items: Array, wanted: Value, indexes: range, *, finds_nan: bool = False) -> Routine[float]:
    if finds_nan or type(wanted) is not float or wanted == wanted:
        identity, cost = _identity(wanted), 0.125 + _weight(wanted)
        for index in indexes:
            if _identity(items[index]) == identity:
                return float(index)
            if branch.meter.spend(cost):
                yield PAUSE
    return -1.0


def _includes(branch: Branch, items: Array, wanted: Value, start: Value) -> Routine[bool]:
    return (yield from _search(branch, items, wanted, range(len(items))[to_integer(start) :], finds_nan=True)) >= 0


def _last_index_of(branch: Branch, items: Array, wanted: Value, *start: Value) -> Routine[float]:
    return _search(branch, items, wanted, range(len(items))[to_integer(start[0]) if start else -1 :: -1])


def _flat(branch: Branch, items: Array, depth: Value) -> Routine[Array]:
    flat = branch.array(items)
    for _ in range(to_integer(depth, 1)):
        if branch.meter.spend(len(flat) / 2):
            yield PAUSE
        if Array not in set(map(type, flat)):
            break
        flat = concat(branch, *flat)
    return flat


def _splice(branch: Branch, items: Array, *arguments: Value) -> Array:
    start = slice(to_integer(arguments[0]) if arguments else len(items), None).indices(len(items))[0]
    count = max(0, to_integer(arguments[1])) if len(arguments) > 1 else len(items)
    return branch.array(_exchange(branch, items, start, count, arguments[2:]))


def _exchange(branch: Branch, items: Array, start: int, count: int, added: tuple[Value, ...] = ()) -> list[Value]:
    check_writable(items, branch)
    removed = items[start : start + count]
    check_length(len(items) - len(removed) + len(added), Array)
    branch.meter.spend((len(items) - start) / 1024)
    items[start : start + count] = added
    return removed


def _add(*, last: bool) -> Callable[..., float]:
    def method(branch: Branch, items: Array, *added: Value) -> float:
        _exchange(branch, items, len(items) if last else 0, 0, added)
        return float(len(items))

    return method


def _take(*, last: bool) -> Callable[..., Value]:
    def method(branch: Branch, items: Array) -> Value:
        return next(iter(_exchange(branch, items, max(0, len(items) - 1) if last else 0, 1)), UNDEFINED)

    return method


def count_to(branch: Branch, count: Value) -> Array:
    length = max(0, to_integer(to_number(count)))
    check_length(length, Array)
    branch.meter.spend(1 + length / 4)
    return Array(map(float, range(length)), branch)


ARRAY_METHODS = builtins(
    {
        "map": lambda branch, xs, f: Iteration(branch, "map", xs, f).map(),
        "filter": lambda branch, xs, f: Iteration(branch, "filter", xs, f).filter(),
        "find": lambda branch, xs, f: Iteration(branch, "find", xs, f).find(),
        "findIndex": lambda branch, xs, f: Iteration(branch, "findIndex", xs, f).find(index=True),
        "findLast": lambda branch, xs, f: Iteration(branch, "findLast", xs, f).find(last=True),
        "findLastIndex": lambda branch, xs, f: Iteration(branch, "findLastIndex", xs, f).find(last=True, index=True),
        "some": lambda branch, xs, f: Iteration(branch, "some", xs, f).until(True),
        "every": lambda branch, xs, f: Iteration(branch, "every", xs, f).until(False),
        "forEach": lambda branch, xs, f: Iteration(branch, "forEach", xs, f).for_each(),
        "reduce": lambda branch, xs, f, *initial: Iteration(branch, "reduce", xs, f).reduce(initial),
        "flatMap": lambda branch, xs, f: Iteration(branch, "flatMap", xs, f).flat_map(),
        "includes": _includes,
        "indexOf": lambda branch, xs, x, start: _search(branch, xs, x, range(len(xs))[to_integer(start) :]),
        "lastIndexOf": _last_index_of,
        "slice": section,
        "concat": concat,
        "join": join,
        "flat": _flat,
        "at": at,
        "toReversed": lambda branch, xs: branch.array(xs[::-1]),
        "push": _add(last=True),
        "pop": _take(last=True),
        "shift": _take(last=False),
        "unshift": _add(last=False),
        "splice": _splice,
    }
)
