"""Turns parsed YAML or JSON into typed records, with errors that say where in the file the mistake is."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec import inspect as types

from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import did_you_mean, quote
from cotal.workspace.files import read_text

T = TypeVar("T")
Keys = tuple[str | int, ...]


class FieldError(CotalError):
    """A mistake in one value, with the keys that lead to it."""

    def __init__(self, cause: CotalError, keys: Keys) -> None:
        self.reason: str = cause.reason if isinstance(cause, FieldError) else str(cause)
        self.keys: Keys = (*keys, *cause.keys) if isinstance(cause, FieldError) else keys
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{quote(key)[1:-1]}" for key in self.keys)
        super().__init__(f"{path.removeprefix('.')}: {self.reason}", cause.code)


@contextmanager
def at(*keys: str | int) -> Iterator[None]:
    """Blames the value under `keys` for any CotalError raised inside."""
    try:
        yield
    except CotalError as error:
        raise FieldError(error, keys) from None


class Document(Struct, frozen=True):
    """Parsed data, with the name of its file and a way to find the line of each value."""

    label: str
    data: Any
    line_of: Callable[[Keys], int] | None = None

    def to(self, kind: type[T]) -> T:
        """Converts the document to a `kind`. Unknown keys are errors, and a key with no value counts as left out."""
        with self.located():
            return build(self.data, kind)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Puts the file, and the line where it is known, in front of any CotalError raised inside."""
        try:
            yield
        except CotalError as error:
            line = f":{self.line_of(error.keys)}" if self.line_of and isinstance(error, FieldError) else ""
            raise CotalError(f"{self.label}{line}: {error}", error.code) from None


def build(data: object, kind: type[T]) -> T:
    """Converts parsed data to a `kind`, or raises a FieldError that names the keys leading to the mistake."""
    record: T = _build(data, types.type_info(kind))
    return record


def too_deep_error(label: str) -> CotalError:
    return CotalError(f"{label} is nested more than {limits.FILE_DEPTH} deep: flatten it.", "resource-exhausted")


def load_json(path: Path) -> Document:
    return parse_json(read_text(path), str(path))


def parse_json(text: str, label: str) -> Document:
    """Parses JSON that a person wrote. An empty text counts as an empty object."""

    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise CotalError(f"{label} has the key {quote(key)} twice in one object: keep one.")
            found[key] = value
        return found

    try:
        data = json.loads(text, object_pairs_hook=unique_keys) if text.strip() else {}
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()  # what cannot go on the wire stops here
    except json.JSONDecodeError as error:
        raise CotalError(
            f"{label}:{error.lineno}: This is not valid JSON ({error.msg}, column {error.colno}): "
            "look for a missing quote, a comment or a trailing comma."
        ) from None
    except RecursionError:
        raise too_deep_error(label) from None
    except ValueError:
        raise CotalError(f"{label} has a number or a \\u escape that is out of range: correct it.") from None
    if limits.is_too_deep([data]):
        raise too_deep_error(label)
    return Document(label, data)


# msgspec.convert could build these records, but its errors leave out the keys of mappings and speak of Python types.
def _build(value: Any, kind: types.Type) -> Any:
    match kind, value:
        case types.AnyType(), _:
            return value
        case types.UnionType(types=options), _ if fitting := [option for option in options if _fits(value, option)]:
            return _build(value, fitting[0])
        case types.StructType() as struct, dict() | None:
            return _build_struct(value or {}, struct)
        case types.DictType(value_type=inner), dict():
            return {key: _build_at(key, item, inner) for key, item in value.items()}
        case types.VarTupleType(item_type=inner), list():
            return tuple(_build_at(index, item, inner) for index, item in enumerate(value))
        case types.LiteralType(values=choices), _ if value in choices:
            return value
        case types.StrType() | types.IntType() | types.FloatType() | types.BoolType() | types.NoneType(), _ if _fits(
            value, kind
        ):
            return value
    found = _FOUND_WORDS.get(type(value)) or (quote(value) if isinstance(value, str) else json.dumps(value)[:40])
    raise CotalError(f"Expected {_describe_type(kind)}, but found {found}.")


def _build_at(key: str | int, value: Any, kind: types.Type) -> Any:
    with at(key):
        return _build(value, kind)


def _build_struct(value: dict[str, Any], kind: types.StructType) -> msgspec.Struct:
    fields = {field.encode_name: field for field in kind.fields}
    for key in value:
        if key not in fields:
            with at(key):
                advice = did_you_mean(key, list(fields)) or f" The keys here are {', '.join(fields)}."
                raise CotalError(f"This key is unknown.{advice}")
    for key, field in fields.items():
        if field.required and value.get(key) is None:
            raise CotalError(f"The key {key} is missing: add it.")
    given = {key: item for key, item in value.items() if item is not None}
    return kind.cls(**{fields[key].name: _build_at(key, item, fields[key].type) for key, item in given.items()})


_FOUND_WORDS: dict[type, str] = {dict: "a mapping", list: "a list", NoneType: "nothing"}
_SHAPES: dict[type[types.Type], tuple[str, tuple[type, ...]]] = {
    types.StrType: ("text (in quotes if it looks like anything else)", (str,)),
    types.IntType: ("a whole number", (int,)),
    types.FloatType: ("a number", (int, float)),
    types.BoolType: ("true or false", (bool,)),
    types.NoneType: ("", (NoneType,)),
    types.LiteralType: ("", (str, int)),
    types.VarTupleType: ("a list such as [a, b]", (list,)),
    types.DictType: ("a mapping of keys to values", (dict,)),
    types.StructType: ("a mapping of keys to values", (dict,)),
}


def _fits(value: object, kind: types.Type) -> bool:
    return type(value) in _SHAPES[type(kind)][1]


def _describe_type(kind: types.Type) -> str:
    if isinstance(kind, types.UnionType):
        return " or ".join(filter(None, map(_describe_type, kind.types)))
    return " or ".join(map(str, kind.values)) if isinstance(kind, types.LiteralType) else _SHAPES[type(kind)][0]
