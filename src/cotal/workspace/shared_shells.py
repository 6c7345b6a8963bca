"""Handing a manager the environment of the shell that asks it for an agent.

An environment holds secrets, so it is never stored and never passes through the broker. A command hands it to this
machine's managers over their sockets, and its request carries only a random key, which means nothing elsewhere.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from cotal.system import sockets
from cotal.workspace.meshes import managers_folder

Shell = Mapping[str, str]

_SOCKET = "shells.sock"
_REMEMBERED = 1_000
_SHARE_SECONDS = 5


async def share_shell(space: str) -> str:
    """Hands this process's environment to the space's managers on this machine, and returns the key to it."""
    key = os.urandom(16).hex()
    line = json.dumps([key, dict(os.environ)]).encode() + b"\n"  # unlike msgspec, json keeps bytes that are not UTF-8
    for path in managers_folder(space).glob(f"*/{_SOCKET}"):
        with contextlib.suppress(OSError):  # that manager is not running, or hangs
            reader, writer = await sockets.open_streams(path)
            with contextlib.closing(writer):
                writer.write(line)
                await asyncio.wait_for(reader.read(), _SHARE_SECONDS)
    return key


@contextlib.asynccontextmanager
async def receive_shells(folder: Path) -> AsyncIterator[Mapping[str, Shell]]:
    """Yields the environments that commands share with the manager in `folder`, by key."""
    shells: dict[str, Shell] = {}

    async def receive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ValueError, OSError):  # the command was interrupted
            key, shell = json.loads(await reader.readline())
            shells[key] = shell
        if len(shells) > _REMEMBERED:
            del shells[next(iter(shells))]

    with contextlib.closing(await sockets.serve(sockets.listen(folder / _SOCKET), receive)):
        yield shells
