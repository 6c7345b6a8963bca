"""Posts an agent's transcript, in order. Entries that come while a post is under way share the next."""

import asyncio

from cotal.agent.peer import Peer
from cotal.mesh.tasks import Tasks, log
from cotal.wire.errors import CotalError

_PIECE_CHARS = 100_000


class Mirror:
    def __init__(self, peer: Peer, tasks: Tasks) -> None:
        self._peer = peer
        self._tasks = tasks
        self._entries: list[str] = []
        self._sending = asyncio.Lock()

    def add(self, entry: str) -> None:
        if not self._entries:
            self._tasks.start(self._send())
        self._entries.append(entry)

    async def _send(self) -> None:
        async with self._sending:
            text, self._entries = "\n".join(self._entries), []
            try:
                outbox = (await self._peer.ready()).outbox
                for start in range(0, len(text), _PIECE_CHARS):
                    if (piece := text[start : start + _PIECE_CHARS]).strip():
                        await outbox.mirror(piece)
            except CotalError as error:
                log.warning("Part of the transcript was not mirrored: %s", error)
