"""The POSIX half of `cotal.system.console`."""

import asyncio
import os
import signal
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_STDIN, _STDOUT = 0, 1
_READ_BYTES = 32 * 1024


@contextmanager
def modes_restored() -> Iterator[None]:
    """Puts the terminal's modes back after the block, if there is a terminal."""
    modes = termios.tcgetattr(_STDIN) if os.isatty(_STDIN) else None
    try:
        yield
    finally:
        if modes:
            with suppress(termios.error):  # the terminal has hung up
                termios.tcsetattr(_STDIN, termios.TCSANOW, modes)


@contextmanager
def raw_keys(*, raw_output: bool) -> Iterator[None]:
    """Passes every key on at once and unechoed, Ctrl-C and Ctrl-S too. With `raw_output`, a newline only moves down."""
    with modes_restored():
        output_flags = termios.tcgetattr(_STDIN)[tty.OFLAG]
        tty.setraw(_STDIN)
        if not raw_output:
            modes = termios.tcgetattr(_STDIN)
            modes[tty.OFLAG] = output_flags
            termios.tcsetattr(_STDIN, termios.TCSANOW, modes)
        try:
            yield
        finally:
            with suppress(termios.error):  # or the shell would get mouse reports and key releases that were for us
                termios.tcflush(_STDIN, termios.TCIFLUSH)


@contextmanager
def reading_stdin(callback: Callable[[bytes], object]) -> Iterator[None]:
    """Calls back with what arrives on standard input, and once with no bytes when that ends."""
    loop, ended = asyncio.get_running_loop(), False

    def read() -> None:
        nonlocal ended
        try:
            data = os.read(_STDIN, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:  # Linux reports the end of a terminal as EIO
            data = b""
        if ended := not data:
            loop.remove_reader(_STDIN)
        callback(data)

    try:
        loop.add_reader(_STDIN, read)
    except PermissionError:  # a file or /dev/null, which cannot be watched and never blocks
        while not ended:
            read()
    try:
        yield
    finally:
        loop.remove_reader(_STDIN)


@contextmanager
def watching_size(callback: Callable[[int, int], object]) -> Iterator[None]:
    """Calls back with the terminal's rows and columns, now and whenever they change."""
    loop = asyncio.get_running_loop()

    def report() -> None:
        callback(*termios.tcgetwinsize(_STDOUT))

    loop.add_signal_handler(signal.SIGWINCH, report)
    report()
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)


def is_shell_job() -> bool:
    """Says whether a shell started this process as a job, and so can bring it back from `suspend`."""
    return os.getpgrp() == os.getpid() != os.getsid(0)


def suspend() -> None:
    """Gives the terminal back to the shell, and returns after the person's `fg`."""
    os.killpg(0, signal.SIGTSTP)
