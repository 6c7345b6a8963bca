"""Draws a form from a checkpoint's schema, and reads what was typed into it. Nothing is guessed at or changed."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeGuard

import msgspec
from msgspec import Struct

from cotal.views.rows import line
from cotal.wire.errors import CotalError
from cotal.wire.names import quote

# For each type in a schema: what JSON decodes it to, and what to tell the person.
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text"),
    "number": ((int, float), "a number, such as 1500 or 0.25"),
    "integer": ((int,), "a whole number, such as 1500"),
    "boolean": ((bool,), "true or false"),
    "array": ((list,), 'a JSON list, such as ["a", 2]'),
    "record": ((dict,), 'a JSON record, such as {"days": 2}'),
    "object": ((dict,), 'a JSON record, such as {"days": 2}'),
    "null": ((type(None),), "null"),
}
_ANY = ((), 'JSON, such as "text", 2 or {"days": 2}')
_FORMATS = ("text", "JSON")


class AnswerField(Struct, frozen=True):
    name: str
    type: str
    hint: str
    choices: tuple[str, ...] = ()
    required: bool = True


def fields_for(schema: Any) -> tuple[AnswerField, ...]:
    """Gives the form's fields. With no schema, the person says whether their answer is text or JSON."""
    if schema is None:
        return _field("Answer", "string"), AnswerField("As", "string", "text or JSON", _FORMATS, required=False)
    if members := _members(schema):
        required = schema.get("required") if "properties" in schema else members
        needed = required if isinstance(required, list | dict) else ()
        return tuple(_field(name, member, required=name in needed) for name, member in members.items())
    return (_field("Answer", schema),)


def read_answer(schema: Any, texts: Sequence[str]) -> Any:
    """Turns the text of each field into the answer, or raises with what a field takes."""
    fields = fields_for(schema)
    given = list(zip(fields, [*texts, *[""] * len(fields)], strict=False))
    if schema is None:
        text, form = given[0][1], _value(*given[1]) if given[1][1] else "text"
        return _value(_field("Answer", "string" if form == "text" else None), text)
    if _members(schema):
        return {field.name: _value(field, text) for field, text in given if text or field.required}
    return _value(*given[0])


def _members(schema: Any) -> dict[str, Any]:
    """Gives a record's fields, from a schema such as {"days": "number"} or from JSON Schema."""
    if not isinstance(schema, dict):
        return {}
    if isinstance(properties := schema.get("properties"), dict):
        return properties
    is_json_schema = "enum" in schema or (
        "type" in schema and (len(schema) == 1 or not all(map(_is_type, schema.values())))
    )
    return {} if is_json_schema else schema


def _is_type(schema: Any) -> TypeGuard[str]:
    return isinstance(schema, str) and schema in _TYPES


def _field(name: str, schema: Any, *, required: bool = True) -> AnswerField:
    options = schema.get("enum") if isinstance(schema, dict) else schema
    if isinstance(options, list) and options and all(isinstance(one, str) and not _is_type(one) for one in options):
        return AnswerField(name, "string", line(" or ".join(options)), tuple(options), required)
    kind = schema.get("type", "record" if "enum" not in schema else None) if isinstance(schema, dict) else schema
    if _is_type(kind):
        return AnswerField(name, kind, _TYPES[kind][1], ("true", "false") if kind == "boolean" else (), required)
    shape = "" if schema is None else f", in the shape {line(msgspec.json.encode(schema).decode())}"
    return AnswerField(name, "any", _ANY[1] + shape, required=required)


def _value(field: AnswerField, text: str) -> Any:
    refusal = CotalError(f"{line(field.name)} takes {field.hint}, and {quote(text)} is not that.")
    if field.type == "string":
        if field.choices and text not in field.choices:
            raise refusal
        return text
    try:
        value = msgspec.json.Decoder(float_hook=_exact).decode(text)
    except (ValueError, RecursionError):
        raise refusal from None
    if (types := _TYPES.get(field.type, _ANY)[0]) and type(value) not in types:
        raise refusal
    if type(value) is int:
        _exact(text)
    return value


def _exact(number: str) -> float:
    if Decimal(repr(float(number))) != Decimal(number):
        raise CotalError(f"{quote(number)} has more digits than a workflow's numbers hold: round it.")
    return float(number)
