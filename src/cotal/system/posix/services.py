"""The starter listens, and hands the socket to the service as its standard input."""

import asyncio
import os
import resource
import signal
import socket
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from cotal.system.posix import sockets
from cotal.system.posix.processes import reset_signals

_DESCRIPTORS = 1024  # macOS starts a process with 256


async def start_service(
    command: Sequence[str], path: Path, log: Path
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    """Starts a service in its socket's folder. Returns the first connection to it, or None if it did not start."""
    with sockets.listen(path) as listener, log.open("ab") as output, ExitStack() as on_failure:
        # Connected before it starts, so that it has a client to see go even if we are killed this instant.
        reader, writer = await sockets.open_streams(path)
        on_failure.enter_context(closing(writer))
        starter = await asyncio.create_subprocess_exec(
            *command, stdin=listener.fileno(), stdout=output, stderr=output, cwd=path.parent, start_new_session=True
        )
        if await starter.wait():
            return None
        on_failure.pop_all()
        return reader, writer


def become_service() -> None:
    """Carries on outside the parent's process tree, while the parent sees this process exit with status 0."""
    if os.fork():
        os._exit(0)
    reset_signals()
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # as Python had it: a client that has gone must not end us
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _DESCRIPTORS:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 < hard < _DESCRIPTORS else _DESCRIPTORS, hard))


def service_listener(path: Path) -> socket.socket:
    """Returns the socket that `start_service` was asked for."""
    return socket.socket(fileno=0)
