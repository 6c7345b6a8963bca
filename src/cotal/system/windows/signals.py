"""A request to stop comes through `stop_requests`, or from the console as its window closes. It counts as SIGTERM."""

import asyncio
import ctypes
import os
import signal
import time
from collections.abc import Callable
from ctypes import wintypes

from cotal.system.windows.api import kernel
from cotal.system.windows.stop_requests import wait_for_requests

INTERRUPT = signal.SIGINT

Callback = Callable[[int], object]

_WINDOW_CLOSED = 2
_CLOSING_SECONDS = 5  # Windows then ends the process, as it does when the handler returns

_handlers: dict[int, Callable[[], object]] = {}


def on_terminate(callback: Callback) -> None:
    _call_in_loop(callback, signal.SIGTERM)


def on_interrupt(callback: Callback) -> None:
    """Ctrl-Break counts too."""
    _call_in_loop(callback, signal.SIGINT, signal.SIGBREAK)


def on_stop(callback: Callback) -> None:
    _call_in_loop(callback, signal.SIGTERM, signal.SIGINT, signal.SIGBREAK)


def terminate_as_interrupt() -> None:
    _handle(signal.SIGTERM, lambda: signal.raise_signal(signal.SIGINT))


def ignore_stops() -> None:
    for number in (signal.SIGINT, signal.SIGBREAK, signal.SIGTERM):
        _handle(number, lambda: None)


def _call_in_loop(callback: Callback, *numbers: int) -> None:
    loop = asyncio.get_running_loop()

    def handler(number: int) -> Callable[[], object]:
        return lambda: os._exit(128 + number) if loop.is_closed() else loop.call_soon_threadsafe(callback, number)

    for number in numbers:
        _handle(number, handler(number))


def _handle(number: int, handler: Callable[[], object]) -> None:
    is_first = number not in _handlers
    _handlers[number] = handler
    if number != signal.SIGTERM:
        signal.signal(number, lambda *_: handler())
    elif is_first:
        wait_for_requests(lambda: _handlers[signal.SIGTERM]())
        kernel.SetConsoleCtrlHandler(_on_console_event, True)


@ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)  # type: ignore[untyped-decorator]
def _on_console_event(event: int) -> bool:
    if event == _WINDOW_CLOSED:
        _handlers[signal.SIGTERM]()
        time.sleep(_CLOSING_SECONDS)
    return False
