"""Where Codex's app server listens, for us and for its terminal UI. It knows Unix sockets and ports, and no pipes."""

import asyncio
import contextlib
import hashlib
import re
import secrets
from pathlib import Path
from typing import Any

from websockets.asyncio.client import ClientConnection, connect

from cotal.system import sockets

_RETRY_SECONDS = 0.02
_TOKEN_VARIABLE = "COTAL_CODEX_TOKEN"
_LISTENING = re.compile(rb"listening on: \S*?(ws://127\.0\.0\.1:\d+)\D")


class SocketAddress:
    """A socket in the launch folder, which only this user can reach."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self.server_flags = ["--listen", f"unix://{path}"]
        self.client_flags = ["--remote", f"unix://{path}"]
        self.client_variables: dict[str, str] = {}

    async def connect(self) -> ClientConnection:
        """Connects once the server listens, which it does not announce."""
        while True:
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                return await _open("ws://localhost/", sock=sockets.connect(self._path))
            await asyncio.sleep(_RETRY_SECONDS)


class LoopbackAddress:
    """A port that any user can reach, so the server asks for a token. Its command line has only the token's hash."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._token = secrets.token_urlsafe(32)
        guard = ("--ws-auth", "capability-token", "--ws-token-sha256", hashlib.sha256(self._token.encode()).hexdigest())
        self.server_flags = ["--listen", "ws://127.0.0.1:0", *guard]
        self.client_flags = ["--remote-auth-token-env", _TOKEN_VARIABLE]
        self.client_variables = {_TOKEN_VARIABLE: self._token}

    async def connect(self) -> ClientConnection:
        """Connects once the server has said which port it took, and adds that to `client_flags`."""
        while not (listening := _LISTENING.search(self._log.read_bytes())):
            await asyncio.sleep(_RETRY_SECONDS)
        self.client_flags += ["--remote", url := listening[1].decode()]
        return await _open(url, additional_headers={"Authorization": f"Bearer {self._token}"})


async def _open(url: str, **options: Any) -> ClientConnection:
    # No pings: they would time out while the person has the job suspended.
    return await connect(
        url,
        proxy=None,
        compression=None,
        max_size=None,
        ping_interval=None,
        open_timeout=None,
        close_timeout=0.2,
        **options,
    )
