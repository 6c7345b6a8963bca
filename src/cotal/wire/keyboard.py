"""Reading what a terminal sends: keys in each keyboard protocol, pastes, and answers to a program's questions."""

import re
from typing import NamedTuple

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"

_KEY = re.compile(
    rb"\x1b\[M[ -\xff]{3}"  # a mouse report in the oldest format
    rb"|\x1b\[[0-?]*[ -/]*[@-~]"
    rb"|\x1b[]P_][^\x00-\x1f]*(?:\x07|\x1b\\)"  # an answer, such as the background colour
    rb"|\x1bO[ -~]|\x1b[ -~\x7f]"  # a function key, or a key with Alt
    rb"|[\x00-\x1f\x7f]|[^\x00-\x1f\x7f]+"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[M[ -\xff]{0,2}|\[[0-?]*[ -/]*|[]P_][^\x00-\x1f]*\x1b?|O)?\Z")
_KITTY = re.compile(rb"\x1b\[(\d{1,7})(?::(\d{0,7})(?::(\d{1,7}))?)?;(\d{1,3})(?::(\d))?(?:;[\d:]*)?u")
_XTERM = re.compile(rb"\x1b\[27;(\d{1,3});(\d{1,7})~")  # modifyOtherKeys
_WINDOWS = re.compile(rb"\x1b\[\d*;\d*;(\d{1,2});([01]);\d*;\d*_")  # win32-input-mode
_CTRL = 4  # the bit among the modifiers, of which Caps Lock and Num Lock are two more


class Key(NamedTuple):
    """One key or report, or a run of plain text."""

    data: bytes
    pasted: bool = False


class Chord(NamedTuple):
    """Ctrl and a character."""

    character: str
    released: bool = False


class KeySplitter:
    """Cuts a terminal's input into keys, wherever the reads that brought it were cut."""

    def __init__(self) -> None:
        self.unfinished = b""
        self.pasting = False

    def feed(self, data: bytes) -> list[Key]:
        """Returns the keys that are complete. If something is left `unfinished` and no more comes, call `flush`."""
        data = self.unfinished + data
        cut = match.start() if (match := _UNFINISHED.search(data)) else len(data)
        self.unfinished = data[cut:]
        return self._split(data[:cut])

    def flush(self) -> list[Key]:
        """Takes what looked like the start of a sequence for a key of its own, such as Esc."""
        data, self.unfinished = self.unfinished, b""
        return self._split(data)

    def _split(self, data: bytes) -> list[Key]:
        keys = []
        for key in _KEY.findall(data):
            self.pasting = key == PASTE_START or (self.pasting and key != PASTE_END)
            keys.append(Key(key, self.pasting))
        return keys


def control_chord(key: Key) -> Chord | None:
    """Returns the character that was pressed with Ctrl, in whichever protocol the program asked the terminal for."""
    if key.pasted:
        return None
    if len(key.data) == 1:
        return _from_control_code(key.data[0])
    if match := _WINDOWS.fullmatch(key.data):
        return _from_control_code(int(match[1]), released=match[2] == b"0")
    if match := _XTERM.fullmatch(key.data):
        modifiers, code, event = int(match[1]), int(match[2]), 1
    elif match := _KITTY.fullmatch(key.data):
        plain, shifted, latin, modifiers, event = (int(number or 0) for number in match.groups())
        code = (shifted or plain) if plain < 128 else latin  # on a Cyrillic layout, the key in that place
    else:
        return None
    return Chord(chr(code).lower(), released=event == 3) if 0 < code < 128 and max(modifiers - 1, 0) & _CTRL else None


def _from_control_code(code: int, released: bool = False) -> Chord | None:
    return Chord(chr(code + 64).lower(), released) if code < 32 else None
