"""Publishes one peer's presence: soon after each change, and as a heartbeat."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.mesh.nursery import wait_for
from cotal.wire.errors import CotalError
from cotal.wire.presence import HEARTBEAT_SECONDS, Presence

_GAP_SECONDS = 0.05  # changes that come faster than this are published together
_UNREAD_SECONDS = 1  # the count changes with every message, so it is published off the delivery path


class PresencePublisher:
    def __init__(self, read: Callable[[], Presence]) -> None:
        self._read = read
        self._published = read()
        self._due = asyncio.Event()
        self._later: asyncio.TimerHandle | None = None

    def check(self) -> None:
        """Has the presence published if it has changed. A mere sign of progress waits for the next heartbeat."""
        now, last = self._read(), self._published
        if (
            replace(now, ts=last.ts, active_at=last.active_at, unread=last.unread, unread_since=last.unread_since)
            != last
        ):
            self.publish_soon()
        elif now.unread != last.unread and not self._later:
            self._later = asyncio.get_running_loop().call_later(_UNREAD_SECONDS, self.publish_soon)

    def publish_soon(self) -> None:
        self._due.set()

    async def publish(self, link: Link, *, leaving: bool = False) -> None:
        self._due.clear()
        if self._later:
            self._later.cancel()
            self._later = None
        presence = self._published = self._read()
        if leaving:
            presence = replace(presence, status="offline", status_since=presence.ts, activity=None)
        await streams.store(link, link.subjects.presence(link.id), msgspec.json.encode(presence))

    async def run(self, link: Link) -> None:
        while True:
            await wait_for(self._due, HEARTBEAT_SECONDS)
            await link.up.wait()
            with contextlib.suppress(CotalError):  # the link reports its own trouble, and the next beat tries again
                await self.publish(link)
            await asyncio.sleep(_GAP_SECONDS)
