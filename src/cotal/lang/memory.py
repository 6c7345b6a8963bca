"""Measures what a paused program holds: its variables, and the values in its half-finished expressions and calls."""

import gc
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from cotal.lang import limits
from cotal.lang.branch import Branch
from cotal.lang.errors import Halt
from cotal.lang.journal import JournalStruct
from cotal.lang.tree import SyntaxNode
from cotal.lang.values import Builtin, Undefined

_OBJECTS_PER_SLICE = 10_000
_FLOAT_BYTES = sys.getsizeof(0.0)
# These lead out of the program's values, into the interpreter.
_FOREIGN = (
    *(type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType, types.FrameType),
    *(Builtin, SyntaxNode, JournalStruct, Undefined),
)


def check_memory(main: Branch) -> Iterator[bool]:
    """Halts a program that holds too much. Yields True between slices of the work, which may be long."""
    size, visited, seen = 0, 0, set[int]()
    waiting: list[Iterable[Any]] = [[main]]
    while waiting:
        for item in waiting.pop():
            if (visited := visited + 1) % _OBJECTS_PER_SLICE == 0:
                yield True
            if type(item) is float:  # too many to remember each
                size += _FLOAT_BYTES
            elif id(item) not in seen and not isinstance(item, _FOREIGN):
                seen.add(id(item))
                size += sys.getsizeof(item)
                if parts := _parts(item):
                    waiting.append(parts)
            if size > limits.MEMORY_BYTES:
                cause = f"The program holds more than {limits.MEMORY_BYTES >> 20} MiB of memory"
                raise Halt(
                    "L4013", f"{cause}: keep large data in files, and leave heavy work to an agent or a command."
                )


def _parts(item: Any) -> Iterable[Any]:
    if isinstance(item, Branch):
        return item.stack, item.children
    if isinstance(item, dict):  # the collector passes over keys that are strings
        return [*item, *item.values()]
    return item if isinstance(item, list) else gc.get_referents(item)
