"""A pipe cannot be waited for, and writing to one that is closed fails as an invalid argument."""

import _winapi
import errno
import io
import msvcrt
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, wintypes
from typing import Any

from cotal.system.windows.api import HANDLE, kernel

_POLL_SECONDS = 0.002
_ESCAPE_SEQUENCES = 4


def read_stdin(timeout: float) -> bytes:
    deadline = time.monotonic() + timeout
    with suppress(OSError):  # it has ended, or is no pipe
        while time.monotonic() < deadline:
            if _winapi.PeekNamedPipe(msvcrt.get_osfhandle(0))[0]:
                return os.read(0, 1 << 16)
            time.sleep(_POLL_SECONDS)
    return b""


def write_stdout(data: bytes) -> None:
    with _as_broken_pipe():
        while data:
            data = data[os.write(1, data) :]


def prepare_output() -> None:
    """A console is told to understand colours. Anything else gets UTF-8 and plain newlines, errors too."""
    if sys.stdout is sys.__stdout__ is not None and not _show_colours(1):
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(_Output(1, "w", closefd=False)), newline="\n")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    if isinstance(sys.stderr, io.TextIOWrapper) and not _show_colours(2):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


class _Output(io.FileIO):
    def write(self, data: Any) -> int:
        with _as_broken_pipe():
            return super().write(data)

    def isatty(self) -> bool:
        return False  # Python takes NUL for one


@contextmanager
def _as_broken_pipe() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None


def _show_colours(descriptor: int) -> bool:
    """Turns escape sequences on, and says whether the descriptor is a console."""
    console, mode = HANDLE(msvcrt.get_osfhandle(descriptor)), wintypes.DWORD()
    if is_console := bool(kernel.GetConsoleMode(console, byref(mode))):
        kernel.SetConsoleMode(console, mode.value | _ESCAPE_SEQUENCES)
    return is_console
