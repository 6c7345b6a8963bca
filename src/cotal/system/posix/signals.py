"""The POSIX half of `cotal.system.signals`."""

import asyncio
import signal
from collections.abc import Callable

INTERRUPT = signal.SIGINT  # Ctrl-C

Callback = Callable[[int], object]


def on_terminate(callback: Callback) -> None:
    """Calls back when another program asks this one to stop, or its terminal is closed."""
    _handle(callback, signal.SIGTERM, signal.SIGHUP)


def on_interrupt(callback: Callback) -> None:
    """Calls back when the person presses Ctrl-C or Ctrl-\\."""
    _handle(callback, signal.SIGINT, signal.SIGQUIT)


def on_stop(callback: Callback) -> None:
    """Calls back as `on_terminate` does, and on Ctrl-C."""
    _handle(callback, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def terminate_as_interrupt() -> None:
    """Makes a request to stop act as Ctrl-C does, with or without an event loop."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))


def ignore_stops() -> None:
    """Lets this process finish its cleaning up, whatever is pressed or sent."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def _handle(callback: Callback, *numbers: int) -> None:
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, callback, number)
