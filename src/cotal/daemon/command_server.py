"""Starts the process that runs short commands (`cli/server.py`) when one calls. No command runs in the daemon."""

import asyncio
import contextlib
import socket
import subprocess
from pathlib import Path

from cotal.mesh.nursery import log
from cotal.system import sockets
from cotal.system.relay import SOCKET
from cotal.workspace.children import python_module

_STOP_SECONDS = 3


async def offer_command_server(folder: Path) -> None:
    """Runs until it is cancelled. If it fails, commands run in their own processes."""
    try:
        with sockets.listen(folder / SOCKET) as listener:
            listener.setblocking(False)
            while True:
                caller, _ = await asyncio.get_running_loop().sock_accept(listener)
                caller.close()  # it need not wait for the server's imports
                await _run_server(listener)
    except OSError as error:
        log.warning("Commands will start slowly, since their server cannot run: %s", error)
    finally:
        with contextlib.suppress(OSError):
            (folder / SOCKET).unlink()


async def _run_server(listener: socket.socket) -> None:
    """Runs the server until it ends. It does so when its input closes, and so also if the daemon is killed."""
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            command = python_module("cotal.cli.server", str(listener.fileno()))
            server = subprocess.Popen(command, stdin=theirs.fileno(), pass_fds=[listener.fileno()])
        ours.setblocking(False)
        try:
            await loop.sock_recv(ours, 1)
        finally:
            ours.close()
            # A command that is still running is left to finish, as it would be in its own process.
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(server.wait, _STOP_SECONDS)
