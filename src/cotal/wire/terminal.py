"""What passes between an agent's terminal and whoever watches it, on one machine or across the mesh."""

from typing import Annotated

from msgspec import Meta, Struct

MOST_CELLS = 1_000
Cells = Annotated[int, Meta(ge=2, le=MOST_CELLS)]


class Size(Struct, frozen=True):
    rows: Cells = 40
    columns: Cells = 120


class Output(Struct, frozen=True, omit_defaults=True):
    """A stretch of a terminal's output. Pass `offset` to the next read to get what follows it."""

    data: bytes
    offset: int
    exit: int | None = None  # set once the program has ended and nothing follows; -N means signal N
