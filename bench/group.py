"""Runs a group of rows in a process of its own, so that neither its failure nor its memory reaches another group."""

import asyncio
import importlib
import inspect
import multiprocessing
import os
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection

from bench.row import Row

_SILENCE_SECONDS = 600  # far longer than any row takes
_TIDY_SECONDS = 60


class GroupError(Exception):
    pass


def measure(group: str, small: bool) -> Iterator[Row]:
    """Yields each row as it is measured. Raises GroupError if the group crashes or hangs."""
    rows, sending = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_send_rows, args=(group, small, sending))
    with sending:
        process.start()
    try:
        while rows.poll(_SILENCE_SECONDS):
            yield rows.recv()
        os.kill(process.pid, signal.SIGINT)  # so that it stops its meshes and hosts
        raise GroupError(f"it gave no row for {_SILENCE_SECONDS} s.")
    except EOFError:
        pass
    finally:
        process.join(_TIDY_SECONDS)
        process.kill()
    if process.exitcode != 0:
        raise GroupError("its traceback is in the error output.")


def _send_rows(group: str, small: bool, sending: Connection) -> None:
    async def send_all() -> None:
        async for row in measured:
            sending.send(row)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or `timeout` would leave its meshes running
    measured = importlib.import_module(f"bench.rows.{group}").measure(small)
    if inspect.isasyncgen(measured):
        asyncio.run(send_all())
    else:
        for row in measured:
            sending.send(row)
