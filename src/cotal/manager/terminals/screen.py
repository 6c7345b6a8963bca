"""The end of a terminal's output: for a viewer to catch up or repaint, and as plain text. It does no I/O.

Output is kept raw: emulating a terminal costs about a second of CPU per megabyte, which every agent would wait for.
"""

import re
from typing import TYPE_CHECKING

from cotal.manager.terminals.protocol import Snapshot
from cotal.wire import limits

if TYPE_CHECKING:
    import pyte

CLEAR = b"\x1b[0m\x1b[H\x1b[2J"

_LONGEST_SEQUENCE = 256
_BOUNDARY = re.compile(rb"[\x1b\n]")
_MODE = re.compile(rb"\x1b\[(?:\?([\d;]{1,40})([hl])|([<>=])(\d{0,2})(?:;\d)?u|>4(?:;\d)?m)|\x1b[=>]")
_MODES_KEPT = 64

# Sequences that make a terminal answer, ring or set the clipboard. They mean something only at the time of writing.
_MOMENTARY = re.compile(
    rb"\x1b(?:\[(?:[>=]?0?c|\??\d*n|\?u|>0?q|\??\d+\$p|1[3-9]t|2[01]t)"
    rb"|(?:\](?:[\d;]+\?|(?:9|52|99|777);[^\x07\x1b]*)|P[+$]q[^\x1b]*|_G[^\x1b]*)(?:\x07|\x1b\\))"
)
# Some programs give up when a terminal does not say where its cursor is, what it is, or that it is well.
_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?1;2c", b"\x1b[0c": b"\x1b[?1;2c", b"\x1b[5n": b"\x1b[0n"}

_REPLAYED_BYTES = 32 * 1024  # many screens' worth, and a bound on the emulator's time
_LINES = 30
# pyte prints the tail of a sequence that it does not know, and raises on one with unexpected arguments.
# So it is given only those that move the cursor or erase.
_SEQUENCE = re.compile(rb"(?:\x1b\[|\xc2\x9b)[0-?]*[ -/]*[@-~]?|\x1b[]P_^][^\x07\x1b]*|\x1b[ -/]*[0-~]?")
_DRAWING = re.compile(rb"\x1b(?:\[(?:\d{0,4}[@A-GLMPXd]|[0-2]?[JK]|\d{0,4}(?:;\d{0,4})?[Hfr])|[78DEMc])")


def answer_queries(output: bytes) -> tuple[bytes, bytes]:
    """Stands in for a viewer, and returns the output without its questions, and the answers to type."""
    return _MOMENTARY.sub(b"", output), b"".join(_ANSWERS.get(query, b"") for query in _MOMENTARY.findall(output))


class Scrollback:
    """Keeps the last bytes of output, and the modes that earlier ones had set."""

    def __init__(self, keep: int = limits.SCROLLBACK_BYTES) -> None:
        self.end = 0  # how many bytes were ever appended
        self._keep = keep
        self._data = bytearray()
        self._modes: dict[bytes, bytes] = {}  # what the dropped output had switched on or off
        self._keyboards: dict[bool, list[bytes]] = {False: [], True: []}  # by whether it is the alternate screen's

    def append(self, output: bytes) -> None:
        self._data += output
        self.end += len(output)
        if (excess := len(self._data) - self._keep) > 0:
            boundary = _BOUNDARY.search(self._data, excess, excess + _LONGEST_SEQUENCE)
            cut = boundary.start() if boundary else excess + _LONGEST_SEQUENCE
            self._note_modes(bytes(self._data[:cut]))
            del self._data[:cut]

    def since(self, offset: int | None) -> bytes:
        """Returns what follows `offset`, or a repaint for a viewer that is new or has fallen behind what is kept."""
        start = self.end - len(self._data)
        if offset is None or offset < start:
            modes = (*self._keyboards[False], *self._modes.values(), *self._keyboards[True])
            return b"".join(modes) + CLEAR + _MOMENTARY.sub(b"", self._data)
        return bytes(self._data[offset - start :])

    def _note_modes(self, dropped: bytes) -> None:
        for match in _MODE.finditer(dropped):
            numbers, switch, operation, count = match.groups(b"")
            if operation:
                self._note_keyboard(match[0], int(count or 1) if operation == b"<" else None)
            elif switch:
                for number in numbers.split(b";"):
                    if number in self._modes or len(self._modes) < _MODES_KEPT:
                        self._modes[number] = b"\x1b[?" + number + switch
            else:
                self._modes[b"modifyOtherKeys" if match[0].endswith(b"m") else b"keypad"] = match[0]

    def _note_keyboard(self, sequence: bytes, pops: int | None) -> None:
        """Follows kitty's keyboard protocol, in which each screen has a stack of modes that `>` pushes and `<` pops."""
        stack = self._keyboards[self._modes.get(b"1049", b"").endswith(b"h")]
        if pops is None:
            stack[:] = [*stack, sequence][-_MODES_KEPT:]
        while pops and stack:
            pops -= stack.pop().startswith(b"\x1b[>")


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
