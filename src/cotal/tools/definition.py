"""A tool is one typed function. Its schema, argument check, gate and reference entry all derive from it."""

from collections.abc import Awaitable, Callable
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.rights import Capability

if TYPE_CHECKING:
    import asyncio

    from cotal.agent.session import Session
    from cotal.inbox.paging import Page

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object"}
_IN_WORDS = {"array": "an array of strings", "object": "an object", "integer": "a whole number"}
_fields = cache(msgspec.structs.fields)


class Arguments(Struct, frozen=True, kw_only=True, rename="camel"):
    """The base of a tool's arguments. Describe a field to the model with `Annotated[type, "text"]`."""


A = TypeVar("A", bound=Arguments)


class Call:
    """One run of a tool."""

    def __init__(
        self,
        session: "Session",
        tools: "list[Tool]",
        request_id: int | str | None,
        arguments: dict[str, Any],
        meta: dict[str, Any],
    ) -> None:
        self.session = session
        self.peer = session.peer
        self.tools = tools
        self.id = request_id
        self.arguments = arguments
        self.meta = meta
        self.pages: list[Page] = []  # of leased mail, which the result carries
        self.timer: asyncio.TimerHandle | None = None


class Tool(Struct, frozen=True):
    name: str
    description: str
    arguments: type[Arguments]
    run: Callable[[Call, Any], Awaitable[str]]
    core: bool = False  # always loaded into the model's context
    read_only: bool = False
    needs: Capability | None = None

    def schema(self) -> dict[str, Any]:
        """Gives the arguments' JSON Schema. msgspec's own is three times as long, and the model pays on every turn."""
        fields = _fields(self.arguments)
        required = [field.encode_name for field in fields if field.required]
        return {
            "type": "object",
            "properties": {field.encode_name: _schema(field.type) for field in fields},
            **({"required": required} if required else {}),
            "additionalProperties": False,
        }

    def parse(self, given: dict[str, Any]) -> Arguments:
        accepted = self.arguments.__struct_encode_fields__
        if unlisted := [quote(key, 40) for key in given if key not in accepted]:
            takes = f"It accepts only {', '.join(accepted)}" if accepted else "It takes no arguments"
            raise CotalError(f"{self.name} did not run: it has no argument {', '.join(unlisted[:50])}. {takes}.")
        values = {}
        for field in _fields(self.arguments):
            name = field.encode_name
            if name not in given or (given[name] is None and field.type is not Any):  # some models send null for none
                if field.required:
                    raise CotalError(f"{self.name} did not run: missing required field `{name}`.")
                continue
            try:
                values[field.name] = msgspec.convert(given[name], field.type)
            except msgspec.ValidationError:
                raise CotalError(f"{self.name} did not run: `{name}` must be {_in_words(field.type)}.") from None
        return self.arguments(**values)


def _in_words(hint: Any) -> str:
    schema = _schema(hint)
    if "enum" in schema:
        return f"one of {', '.join(schema['enum'])}"
    return _IN_WORDS.get(schema["type"], f"a {schema['type']}")


def _schema(hint: Any) -> dict[str, Any]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _schema(parts[0]) | {"description": parts[1]}
    if origin in (Union, UnionType):
        return _schema(next(part for part in parts if part is not NoneType))
    if origin is Literal:
        return {"type": "string", "enum": list(parts)}
    if origin in (tuple, list):
        return {"type": "array", "items": _schema(parts[0])}
    return {"type": _JSON_TYPES[origin or hint]} if (origin or hint) in _JSON_TYPES else {}


def tool(
    description: str, *, core: bool = False, read_only: bool = False, needs: Capability | None = None
) -> Callable[[Callable[[Call, A], Awaitable[str]]], Tool]:
    """Makes `async def name(call, args: SomeArguments) -> str` the tool `cotal_name`. List it in `TOOLS`."""

    def define(run: Callable[[Call, A], Awaitable[str]]) -> Tool:
        name = f"cotal_{run.__name__.rstrip('_')}"
        return Tool(name, description, run.__annotations__["args"], run, core, read_only, needs)

    return define
