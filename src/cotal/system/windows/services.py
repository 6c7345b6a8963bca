"""A pipe cannot be handed over, so the service listens by itself, and its starter waits for that."""

import asyncio
import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cotal.system.windows import sockets
from cotal.system.windows.files import open_descriptor
from cotal.system.windows.processes import start_options

_RETRY_SECONDS = 0.02


async def start_service(
    command: Sequence[str], path: Path, log: Path
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    with os.fdopen(open_descriptor(log, os.O_WRONLY | os.O_APPEND, private=True), "wb") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        service = subprocess.Popen(command, cwd=path.parent, **streams | start_options(detached=True))
    threading.Thread(target=service.wait, daemon=True).start()  # asyncio would kill its child as its loop closes
    while service.returncode is None:
        with suppress(FileNotFoundError, ConnectionError):
            return await sockets.open_streams(path)
        await asyncio.sleep(_RETRY_SECONDS)
    return None


def become_service() -> None:
    """There is nothing to do, since a process does not depend on its parent."""


def service_listener(path: Path) -> sockets.Listener:
    return sockets.listen(path)
