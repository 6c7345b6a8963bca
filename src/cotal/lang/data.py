"""Values as JSON, which is how they leave a program and come back."""

import hashlib
import math
import re
from typing import Any, TypeAlias

import rfc8785

from cotal.lang import limits
from cotal.lang.branch import Branch
from cotal.lang.errors import Abrupt, Fault, ProgramFailure, Thrown
from cotal.lang.values import UNDEFINED, Array, Function, RecordValue, Value, from_units, to_string, to_units

Json: TypeAlias = Any

# No record of a program has this field, so it can stand for the `undefined` of a branch that returns nothing.
_UNDEFINED = {"__proto__": "undefined"}


def digest(data: Json) -> str:
    return "sha256:" + hashlib.sha256(rfc8785.dumps(data)).hexdigest()


class Exporter:
    """Copies values to JSON. What is not JSON is L3041, or L3042 for a function; `code` replaces both."""

    def __init__(self, branch: Branch, user: str, code: str | None = None) -> None:
        self._branch = branch
        self._user = user
        self._code = code
        self._values = 0
        self._units = 0
        self._containers: list[Array | RecordValue] = []

    def copy(self, value: Value, depth: int = 0) -> Json:
        self._values += 1
        self._branch.meter.spend(0.5)
        if self._values > limits.JSON_VALUES or depth > limits.NESTING:
            size = f"{limits.JSON_VALUES:,} values or {limits.NESTING} levels"
            raise self._refusal(f"a value that contains itself, or has more than {size}")
        if type(value) is str:
            self._units += len(value)
            self._branch.meter.spend(len(value) / limits.UNITS_PER_STEP)
            if self._units > limits.STRING_UNITS:
                raise self._refusal(f"more than {limits.STRING_UNITS:,} characters")
            return from_units(value)
        if type(value) is float and math.isfinite(value):
            return int(value) if value.is_integer() and abs(value) < 2**53 else value
        if value is None or type(value) is bool:
            return value
        if type(value) is Array:
            self._containers.append(value)
            return [self.copy(item, depth + 1) for item in value]
        if type(value) is RecordValue:
            self._containers.append(value)
            return {self.copy(key): self.copy(item, depth + 1) for key, item in value.fields()}
        if isinstance(value, Function):
            raise self._refusal("a function", "L3042")
        return self._not_json(value)

    def freeze(self) -> None:
        """Freezes what was copied. Another branch's containers stay as they are, since a replay may skip this one."""
        for container in self._containers:
            if container.owner is self._branch:
                container.owner = None

    def _not_json(self, value: Value) -> Json:
        raise self._refusal(to_string(value))

    def _refusal(self, what: str, code: str = "L3041") -> Fault:
        return Fault(self._code or code, f"{self._user} holds {what}: only plain, finite JSON can go there.")


class ResultExporter(Exporter):
    """Exports what a branch returns or throws, where `undefined` survives."""

    def _not_json(self, value: Value) -> Json:
        return _UNDEFINED if value is UNDEFINED else super()._not_json(value)


class LogExporter(Exporter):
    def _not_json(self, value: Value) -> Json:
        return to_string(value)


def from_json(data: Json, owner: Branch | None = None, *, exported: bool = False) -> Value:
    """Copies JSON to a value, frozen unless it has an owner. `exported` says that a `ResultExporter` made it."""
    kind = type(data)
    if kind is str:
        return to_units(data)
    if kind is int:
        return float(data)
    if kind is list:
        return Array([from_json(item, owner, exported=exported) for item in data], owner)
    if kind is dict:
        if exported and data == _UNDEFINED:
            return UNDEFINED
        fields = ((key, item) for key, item in data.items() if key != "__proto__")
        return RecordValue([(to_units(key), from_json(item, owner, exported=exported)) for key, item in fields], owner)
    return data


def json_problem(data: Json) -> str | None:
    """Says why a program cannot be given this JSON, if it cannot."""
    level, count = [data], 0
    for _ in range(limits.NESTING + 1):
        count += len(level)
        if count > limits.JSON_VALUES:
            return f"it has more than {limits.JSON_VALUES:,} values"
        if any(type(item) in (int, float) and not abs(item) <= 1.7976931348623157e308 for item in level):
            return "it has a number out of range"
        containers = (item.values() if type(item) is dict else item for item in level if type(item) in (dict, list))
        if not (level := [item for container in containers for item in container]):
            return None
    return f"it is nested more than {limits.NESTING} deep"


def caught(error: Fault | Thrown) -> Value:
    """Returns what a `catch` receives."""
    if isinstance(error, Thrown):
        return error.value
    detail = {} if error.detail is None else {"detail": error.detail}
    return from_json({"code": error.code, "kind": error.kind, "message": str(error), **detail})


def to_failure(error: Fault | Thrown, branch: Branch) -> ProgramFailure:
    if isinstance(error, Fault):
        return error.failure()
    try:
        data = ResultExporter(branch, "The thrown value", "L4000").copy(error.value)
    except Fault as fault:
        return ProgramFailure(fault.code, str(fault), "scope-fault", line=error.line)
    match data:
        case {"code": str(code), "kind": str(kind), "message": str(message)} if re.fullmatch(r"L[0-9]{4}", code):
            return ProgramFailure(code, message[: limits.FAILURE_CHARS], kind[:64], line=error.line, thrown=[data])
        case {"message": str(message)} | str(message):
            pass
        case _:
            message = "undefined" if data == _UNDEFINED else rfc8785.dumps(data).decode()
    return ProgramFailure(None, message[: limits.FAILURE_CHARS], "thrown", line=error.line, thrown=[data])


def from_failure(failure: ProgramFailure) -> Abrupt:
    error: Abrupt
    if failure.thrown:
        error = Thrown(from_json(failure.thrown[0], exported=True))
    else:
        error = Fault(failure.code or "L4000", failure.message, failure.kind, failure.detail)
    error.line = failure.line
    return error
