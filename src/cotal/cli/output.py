"""Results go to stdout and everything else to stderr, with no control sequence of anyone else's in either."""

import contextlib
import os
import sys
import threading
import time
import urllib.parse
from argparse import ArgumentParser
from collections.abc import Awaitable, Iterable, Iterator, Sequence

import msgspec

from cotal.wire.errors import CotalError
from cotal.wire.messages import Message
from cotal.wire.text import for_terminal
from cotal.workspace.variables import flag


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def say(text: str) -> None:
    with _line.cleared():
        print(for_terminal(text), flush=True)


def check_stdout_is_open() -> None:
    """Refuses to go on where printing would silently do nothing, for a command that marks what it prints as read."""
    if sys.__stdout__ is None:
        raise CotalError("Standard output is closed, so mail would be lost unseen: send it to a terminal or a file.")


def note(text: str) -> None:
    with _line.cleared():
        print(for_terminal(text), file=sys.stderr, flush=True)


class _ProgressLine:
    """The terminal's last line, which `progress` borrows until something is printed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._drawn = False

    def draw(self, text: str) -> None:
        with self._lock:
            self._drawn = True
            # Without wrapping, or a narrow window would keep a copy from each second.
            print(f"\r\x1b[?7l{for_terminal(text)}\x1b[K\x1b[?7h", end="", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def cleared(self) -> Iterator[None]:
        with self._lock:
            if self._drawn:
                self._drawn = False
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            yield


_line = _ProgressLine()


@contextlib.contextmanager
def progress(doing: str) -> Iterator[None]:
    """Counts the seconds of a slow block, at a terminal. It uses a thread, since the block may hold up the loop."""
    done, began = threading.Event(), time.monotonic()

    def count() -> None:
        while sys.stderr.isatty() and not done.wait(1):
            _line.draw(f"{doing}… {time.monotonic() - began:.0f}s")

    (counter := threading.Thread(target=count)).start()
    try:
        yield
    finally:
        done.set()
        counter.join()
        with _line.cleared():
            pass


async def each(jobs: Iterable[Awaitable[int | None]]) -> int:
    """Runs the jobs side by side, and reports each failure without stopping the rest. Gives the exit status."""
    import asyncio

    async def reported(job: Awaitable[int | None]) -> int | None:
        try:
            return await job
        except CotalError as error:
            note(f"cotal: {error}")
            return 1

    return min(filter(None, await asyncio.gather(*map(reported, jobs))), default=0)


def confirm(question: str) -> bool:
    """Asks for a yes. With nobody at a terminal, the answer is no."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()) or flag(os.environ, "COTAL_NO_PROMPT"):
        return False
    print(f"{for_terminal(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def say_json(value: object) -> None:
    with _line.cleared():
        print(msgspec.json.encode(value).decode(), flush=True)


def shortest(path: str) -> str:
    """Returns a path as it is or counted from here, whichever is shorter."""
    try:
        return min(path, os.path.relpath(path), key=len)
    except ValueError:  # it is on another drive
        return path


def say_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [heading, *rows]
    widths = [max(len(row[column]) for row in table) for column in range(len(heading))]
    say(
        "\n".join(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in table
        )
    )


def say_list(as_json: bool, records: object, heading: Sequence[str], rows: Sequence[Sequence[str]], empty: str) -> None:
    """Prints a command's records as JSON or as a table, or else notes that there are none."""
    if as_json:
        say_json(records)
    elif rows:
        say_table(heading, rows)
    else:
        note(empty)


def say_message(message: Message, to: str = "", *, with_id: bool = False) -> None:
    """Prints a message, with further lines indented so that none can pose as another. `to` names a DM's reader."""
    where = f"#{message.channel}" if message.channel else f"@{message.to_service}" if message.to_service else to
    when = time.strftime("%m-%d %H:%M:%S", time.localtime(message.ts / 1000)) if 0 < message.ts < 2**43 else "?"
    if with_id and message.id:
        when += f" {'question' if message.wants_reply else 'id'} {urllib.parse.quote(message.id)}"
    say(f"[{when}] {message.sender.name}{f' → {where}' if where else ''}: {message.text}".replace("\n", "\n    "))


def message_json(message: Message, **extra: object) -> dict[str, object]:
    return {**msgspec.to_builtins(message), "kind": message.kind, "text": message.text, **extra}
