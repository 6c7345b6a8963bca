"""The POSIX half of `cotal.system.stdio`."""

import io
import os
import select
import sys


def read_stdin(timeout: float) -> bytes:
    """Returns what arrives within `timeout` seconds, and no bytes if nothing does or the input has ended."""
    return os.read(0, 1 << 16) if select.select([0], [], [], timeout)[0] else b""


def write_stdout(data: bytes) -> None:
    """Writes all of it, even where another process has made the descriptor non-blocking."""
    while data:
        select.select([], [1], [])
        data = data[os.write(1, data) :]


def prepare_output() -> None:
    """Makes `print` write UTF-8, as peers' text and JSON are, whatever the locale says."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
