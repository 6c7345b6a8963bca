"""What a terminal shows, as plain text for an error message or a model."""

import re
from typing import TYPE_CHECKING

from cotal.manager.terminals.protocol import Snapshot

if TYPE_CHECKING:
    import pyte

_REPLAYED_BYTES = 32 * 1024  # many screens' worth, and a bound on the emulator's time
_LINES = 30
# pyte prints the tail of a sequence that it does not know, and raises on one with unexpected arguments.
# So it is given only those that move the cursor or erase.
_SEQUENCE = re.compile(rb"(?:\x1b\[|\xc2\x9b)[0-?]*[ -/]*[@-~]?|\x1b[]P_^][^\x07\x1b]*|\x1b[ -/]*[0-~]?")
_DRAWING = re.compile(rb"\x1b(?:\[(?:\d{0,4}[@A-GLMPXd]|[0-2]?[JK]|\d{0,4}(?:;\d{0,4})?[Hfr])|[78DEMc])")


def rows_of(screen: "pyte.Screen") -> list[str]:
    """Returns the text of each row. pyte's own `display` raises once half of a wide character has been overwritten."""
    return ["".join(screen.buffer[y][x].data for x in range(screen.columns)) for y in range(screen.lines)]


def screen_text(snapshot: Snapshot) -> str:
    """Returns the last lines on the screen that hold anything."""
    import pyte

    screen = pyte.Screen(snapshot.size.columns, snapshot.size.rows)
    drawing = _SEQUENCE.sub(lambda m: m[0] if _DRAWING.fullmatch(m[0]) else b"", snapshot.data[-_REPLAYED_BYTES:])
    pyte.ByteStream(screen).feed(drawing)
    lines = ("".join(filter(str.isprintable, row.replace("\xa0", " "))).rstrip() for row in rows_of(screen))
    return "\n".join([line for line in lines if line][-_LINES:])
