"""Reading and writing `a.b` and `a[b]`. There are no prototypes, so nothing here leads out of the program's values."""

from cotal.lang import limits
from cotal.lang.arrays import ARRAY_METHODS
from cotal.lang.branch import Branch
from cotal.lang.errors import Fault, brief
from cotal.lang.strings import NUMBER_METHODS, STRING_METHODS
from cotal.lang.values import (
    UNDEFINED,
    Array,
    Builtin,
    Function,
    RecordValue,
    Value,
    as_index,
    check_length,
    check_writable,
    from_units,
    is_nullish,
    kind_of,
    to_string,
    to_units,
)

_METHODS = {Array: ARRAY_METHODS, str: STRING_METHODS, float: NUMBER_METHODS}
_FREE_FORMS = {"sort": ": use sort(xs, key)", "reverse": ": use reverse(xs)"}


def find_method(target: Value, key: Value) -> Builtin | None:
    methods = _METHODS.get(type(target))
    return methods.get(key) if methods and type(key) is str else None


def read(target: Value, key: Value, branch: Branch) -> Value:
    kind = type(target)
    if kind is RecordValue:
        return target.get(field_name(key, branch), UNDEFINED)
    if kind is Array or kind is str:
        if key == "length":
            return float(len(target))
        index = _index(key)
        if index is not None:
            return target[index] if index < len(target) else UNDEFINED
        if type(key) is float:
            return UNDEFINED
    if find_method(target, key):
        raise Fault("L4020", f"The method {key} is named but not called: call it, or wrap it in a function.")
    raise _no_member(target, key)


def write(target: Value, key: Value, value: Value, branch: Branch) -> None:
    if type(target) is RecordValue:
        check_writable(target, branch)
        name = field_name(key, branch)
        check_field(name, value)
        target[name] = value
    elif type(target) is not Array:
        raise _no_member(target, key)
    elif key == "length":
        check_writable(target, branch)
        if type(value) is not float or not value.is_integer() or not 0 <= value <= len(target):
            raise Fault("L4017", f"length can only shorten an array: give a whole number up to {len(target)}.")
        del target[int(value) :]
    elif (index := _index(key)) is not None:
        check_writable(target, branch)
        if index > len(target):
            raise Fault("L4019", f"Index {index} would leave a hole in an array of {len(target)}: use push.")
        check_length(index + 1, Array)
        target[index : index + 1] = [value]
    else:
        raise _no_member(target, key)


def field_name(key: Value, branch: Branch) -> str:
    name = to_string(key)
    if len(name) > limits.UNITS_PER_STEP:
        branch.reserve_text(len(name))
    return name


def check_field(name: str, value: Value) -> None:
    if name == "__proto__":
        raise Fault("L4014", "A record cannot have a field named __proto__: choose another name.")
    if name == "then" and isinstance(value, Function):
        raise Fault("L4021", "A function cannot be stored under `then`: choose another name.")


def items_of(value: Value, branch: Branch) -> list[Value]:
    """Returns the items to spread or loop over. An array is not copied, since a loop sees changes to it."""
    if type(value) is Array:
        return value
    if type(value) is not str:
        hint = ": use keys, values or entries" if type(value) is RecordValue else ""
        raise Fault("L4015", f"Only arrays and strings can be iterated, not {kind_of(value)}{hint}.")
    branch.meter.spend(len(value) / 4)
    check_length(len(value), Array)
    return [c if c <= "\uffff" else to_units(c) for c in from_units(value, keep_halves=True)]


def fields_of(value: Value, branch: Branch) -> list[tuple[str, Value]]:
    """Returns the fields to spread into a record."""
    if type(value) not in (RecordValue, Array, str):
        return []
    branch.meter.spend(len(value) * (1 if len(value) < 1_000 else 8))  # a large record is slow to build in one go
    return value.fields() if type(value) is RecordValue else [(str(index), item) for index, item in enumerate(value)]


def _index(key: Value) -> int | None:
    if type(key) is float:
        return int(key) if key >= 0 and key.is_integer() else None
    return as_index(to_string(key))


def _no_member(target: Value, key: Value) -> Fault:
    name = to_string(key)
    if is_nullish(target):
        return Fault("L4010", f"There is no {brief(name)} in {kind_of(target)}: check the value first, or use `?.`.")
    hint = _FREE_FORMS.get(name, "") if type(target) is Array else ""
    return Fault("L4014", f"{kind_of(target).capitalize()} has no such member as {brief(name)}{hint}.")
