"""Durations as people write and read them."""

import re
import time
from functools import lru_cache

from cotal.wire.errors import CotalError
from cotal.wire.names import quote

DAY_MS = 86_400_000

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}


_correction_ms = 0


def now_ms() -> int:
    """Gives the time in milliseconds since the epoch, by the broker's clock if this machine's is wrong."""
    return time.time_ns() // 1_000_000 + _correction_ms


def correct_clock(ms: int) -> None:
    global _correction_ms
    _correction_ms = ms


@lru_cache
def parse_duration(text: str) -> float:
    """Reads a number of seconds from digits and a unit such as `90s` or `12h`."""
    found = re.fullmatch(r"([0-9]{1,9})(ms|s|m|h|d)", text)
    if not found:
        raise CotalError(f"{quote(text)} is not a duration: use digits and one of ms, s, m, h or d, such as 30s.")
    return int(found[1]) * _SECONDS[found[2]]


def ms_from_now(duration: str | None, direction: int = 1) -> int | None:
    """Gives the timestamp that lies this far ahead or, with a `direction` of -1, back."""
    return None if duration is None else now_ms() + direction * int(parse_duration(duration) * 1000)


def age(seconds: float) -> str:
    """Writes a length of time in its largest whole unit."""
    unit = next((unit for unit in "dhm" if seconds >= _SECONDS[unit]), "s")
    return f"{max(0, int(seconds // _SECONDS[unit]))}{unit}"


def time_since(then: float, now: int | None = None) -> str:
    """Writes how long ago a timestamp was."""
    return age(((now or now_ms()) - then) / 1000)


def time_until(then: float, now: int | None = None) -> str:
    return age((then - (now or now_ms())) / 1000)
