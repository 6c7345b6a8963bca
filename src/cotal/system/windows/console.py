"""The console speaks escape sequences only when it is told to, and can be read only by a call that blocks."""

import asyncio
import codecs
import ctypes
import msvcrt
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, wintypes

from cotal.system.windows.api import kernel

_STDIN, _STDOUT = 0, 1
_READ_BYTES = 32 * 1024
_SIZE_SECONDS = 0.2  # a change of size is announced only to a program that reads keys as records
_UTF_8 = 65001
_KEYS_AS_SEQUENCES = 0x200
_DRAW_SEQUENCES = 0x1 | 0x4
_NEWLINE_ONLY_MOVES_DOWN = 0x8


@contextmanager
def modes_restored() -> Iterator[None]:
    modes, code_page = {stream: _mode(stream) for stream in (_STDIN, _STDOUT)}, kernel.GetConsoleOutputCP()
    try:
        yield
    finally:
        kernel.SetConsoleOutputCP(code_page)
        for stream, mode in modes.items():
            if mode is not None:
                kernel.SetConsoleMode(_handle(stream), mode)


@contextmanager
def raw_keys(*, raw_output: bool) -> Iterator[None]:
    with modes_restored():
        drawing = (_mode(_STDOUT) or 0) | _DRAW_SEQUENCES
        kernel.SetConsoleMode(_handle(_STDIN), _KEYS_AS_SEQUENCES)
        kernel.SetConsoleMode(_handle(_STDOUT), drawing | (_NEWLINE_ONLY_MOVES_DOWN if raw_output else 0))
        kernel.SetConsoleOutputCP(_UTF_8)
        try:
            yield
        finally:
            kernel.FlushConsoleInputBuffer(_handle(_STDIN))


@contextmanager
def reading_stdin(callback: Callable[[bytes], object]) -> Iterator[None]:
    loop, leaving, taken = asyncio.get_running_loop(), threading.Event(), threading.Semaphore(0)

    def deliver(data: bytes) -> None:
        taken.release()
        if not leaving.is_set():
            callback(data)

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            for data in _piped_input() if _mode(_STDIN) is None else _typed_input():
                loop.call_soon_threadsafe(deliver, data)
                taken.acquire()
                if leaving.is_set():
                    return
            loop.call_soon_threadsafe(deliver, b"")

    threading.Thread(target=read, name="stdin", daemon=True).start()
    try:
        yield
    finally:
        leaving.set()
        kernel.CancelIoEx(_handle(_STDIN), None)  # or the next key would go to a reader that has left


@contextmanager
def watching_size(callback: Callable[[int, int], object]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle | None = None

    def report(last: os.terminal_size | None) -> None:
        nonlocal timer
        with suppress(OSError):  # the window has been closed
            if (size := os.get_terminal_size(_STDOUT)) != last:
                callback(size.lines, size.columns)
            timer = loop.call_later(_SIZE_SECONDS, report, size)

    report(None)
    try:
        yield
    finally:
        if timer:
            timer.cancel()


def is_shell_job() -> bool:
    return False


def suspend() -> None:
    raise NotImplementedError("No shell on Windows can suspend a program.")


def _piped_input() -> Iterator[bytes]:
    with suppress(OSError):
        while data := os.read(_STDIN, _READ_BYTES):
            yield data


def _typed_input() -> Iterator[bytes]:
    """Yields the keys as UTF-8. Read as bytes, they would be in the console's code page, and Ctrl-Z would end them."""
    units, count = ctypes.create_string_buffer(_READ_BYTES), wintypes.DWORD()
    decode = codecs.getincrementaldecoder("utf-16-le")("replace").decode
    while kernel.ReadConsoleW(_handle(_STDIN), units, _READ_BYTES // 2, byref(count), None) and count.value:
        if text := decode(units.raw[: 2 * count.value]):
            yield text.encode()


def _mode(stream: int) -> int | None:
    """Returns a stream's console mode, or None if it is no console."""
    mode = wintypes.DWORD()
    return mode.value if kernel.GetConsoleMode(_handle(stream), byref(mode)) else None


def _handle(stream: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(stream))
