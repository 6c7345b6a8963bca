"""The agent's tools on one connection to the sidecar."""

import asyncio
import contextlib

from cotal.tools.server import Server


class ToolServer(Server):
    """A host may connect several times, for instance once for each conversation."""

    async def serve(self, reader: asyncio.StreamReader) -> None:
        with contextlib.closing(self), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 18):
                self.feed(data)

    def close(self) -> None:
        """Nobody would read the results of the calls in progress, so they must not clear mail."""
        for request in list(self._running):
            self.cancelled(request)
