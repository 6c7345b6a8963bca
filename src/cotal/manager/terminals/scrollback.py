"""The end of a terminal's output, kept so that a viewer can catch up or repaint. No I/O.

Output is kept raw: emulating a terminal costs about a second of CPU per megabyte, which every agent would wait for.
"""

import re

from cotal.wire import limits

CLEAR = b"\x1b[0m\x1b[H\x1b[2J"

_LONGEST_SEQUENCE = 256
_BOUNDARY = re.compile(rb"[\x1b\n]")
_MODE = re.compile(rb"\x1b\[(?:\?([\d;]{1,40})([hl])|[<>]\d{0,2}(u)|>4(?:;\d)?(m))")
_MODES_KEPT = 64

# Sequences that make a terminal answer, ring or set the clipboard. They mean something only at the time of writing.
_MOMENTARY = re.compile(
    rb"\x1b(?:\[(?:[>=]?0?c|\??\d*n|\?u|>0?q|\??\d+\$p|1[3-9]t|2[01]t)"
    rb"|(?:\](?:[\d;]+\?|(?:9|52|99|777);[^\x07\x1b]*)|P[+$]q[^\x1b]*|_G[^\x1b]*)(?:\x07|\x1b\\))"
)
# Some programs give up when a terminal does not say where its cursor is, what it is, or that it is well.
_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?1;2c", b"\x1b[0c": b"\x1b[?1;2c", b"\x1b[5n": b"\x1b[0n"}


def answer_queries(output: bytes) -> tuple[bytes, bytes]:
    """Stand in for a terminal while nobody watches: the output without its questions, and the answers to type."""
    return _MOMENTARY.sub(b"", output), b"".join(_ANSWERS.get(query, b"") for query in _MOMENTARY.findall(output))


class Scrollback:
    def __init__(self, keep: int = limits.SCROLLBACK_BYTES) -> None:
        self.end = 0  # how many bytes were ever appended
        self._keep = keep
        self._data = bytearray()
        self._modes: dict[bytes, bytes] = {}  # what the dropped output had switched on or off

    def append(self, output: bytes) -> None:
        self._data += output
        self.end += len(output)
        if (excess := len(self._data) - self._keep) > 0:
            boundary = _BOUNDARY.search(self._data, excess, excess + _LONGEST_SEQUENCE)
            cut = boundary.start() if boundary else excess + _LONGEST_SEQUENCE
            self._note_modes(bytes(self._data[:cut]))
            del self._data[:cut]

    def since(self, offset: int | None) -> bytes:
        """What follows `offset`, or a repaint for a viewer that is new or has fallen behind what is kept."""
        start = self.end - len(self._data)
        if offset is None or offset < start:
            return b"".join(self._modes.values()) + CLEAR + _MOMENTARY.sub(b"", self._data)
        return bytes(self._data[offset - start :])

    def _note_modes(self, dropped: bytes) -> None:
        for match in _MODE.finditer(dropped):
            numbers, switch, *keyboard = match.groups(b"")
            if switch:
                changes = {number: b"\x1b[?" + number + switch for number in numbers.split(b";")}
            else:
                changes = {b"".join(keyboard): match[0]}
            for mode, sequence in changes.items():
                if mode in self._modes or len(self._modes) < _MODES_KEPT:
                    self._modes[mode] = sequence
