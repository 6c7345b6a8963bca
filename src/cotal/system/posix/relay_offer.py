"""Starts the process that runs short commands (`cli/server.py`) when one calls. No command runs in the daemon."""

import asyncio
import contextlib
import logging
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from cotal.system.posix import sockets
from cotal.system.posix.relay import SOCKET

_STOP_SECONDS = 3


async def offer_server(folder: Path, command: Sequence[str]) -> None:
    """Runs until it is cancelled. If it fails, commands run in their own processes."""
    try:
        with sockets.listen(folder / SOCKET) as listener:
            listener.setblocking(False)
            while True:
                caller, _ = await asyncio.get_running_loop().sock_accept(listener)
                caller.close()  # it need not wait for the server's imports
                await _run_server(listener, command)
    except OSError as error:
        logging.getLogger("cotal").warning("Commands will start slowly, since their server cannot run: %s", error)
    finally:
        with contextlib.suppress(OSError):
            (folder / SOCKET).unlink()


async def _run_server(listener: socket.socket, command: Sequence[str]) -> None:
    """Runs the server until it ends. It does so when its input closes, and so also if the daemon is killed."""
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            server = subprocess.Popen(
                [*command, str(listener.fileno())], stdin=theirs.fileno(), pass_fds=[listener.fileno()]
            )
        ours.setblocking(False)
        try:
            await loop.sock_recv(ours, 1)
        finally:
            ours.close()
            # A command that is still running is left to finish, as it would be in its own process.
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(server.wait, _STOP_SECONDS)
