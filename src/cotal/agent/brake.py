"""Whether the operator has paused this peer. The directory has the last word, so a missed call loses nothing."""

import asyncio
from collections.abc import Callable

from cotal.mesh.client import Client


class Brake:
    def __init__(self) -> None:
        self.released = asyncio.Event()
        self.released.set()
        self.on_change: list[Callable[[], None]] = []
        self._reading = asyncio.Lock()

    @property
    def applied(self) -> bool:
        return not self.released.is_set()

    async def check(self, client: Client) -> None:
        async with self._reading:  # or an older answer could overtake a newer one
            paused = (await client.directory.me(just_changed=True)).paused_at is not None
        if paused != self.applied:
            self.released.clear() if paused else self.released.set()
            for callback in self.on_change:
                callback()
