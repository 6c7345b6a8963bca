"""Publishes one peer's presence: soon after each change, and as a heartbeat."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import msgspec

from cotal import __version__
from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.mesh.tasks import wait_for
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.presence import HEARTBEAT_SECONDS, Card, Presence

_GAP_SECONDS = 0.05  # changes that come faster than this are published together
_LATER_SECONDS = 1


class Beacon:
    def __init__(self, card: Card, derived: Callable[[], dict[str, Any]]) -> None:
        """`derived` gives the fields that are kept elsewhere, at the moment of publishing."""
        now = now_ms()
        self.presence = Presence(card=card, status="idle", ts=now, status_since=now, version=__version__)
        self._derived = derived
        self._changed = asyncio.Event()
        self._later: asyncio.TimerHandle | None = None

    def set(self, **fields: Any) -> None:
        """Changes fields of the presence record."""
        if any(getattr(self.presence, name) != value for name, value in fields.items()):
            if fields.get("status", self.presence.status) != self.presence.status:
                fields["status_since"] = now_ms()
            if fields.get("fault", self.presence.fault) != self.presence.fault:
                fields["fault_since"] = fields["fault"] and now_ms()
            self.note(**fields)
            self._changed.set()

    def note(self, **fields: Any) -> None:
        """Like `set`, for what can wait for the next heartbeat."""
        self.presence = msgspec.structs.replace(self.presence, **fields)

    def touch(self) -> None:
        self._changed.set()

    def touch_later(self) -> None:
        """For what changes with every message: one publication covers a second's worth, off the delivery path."""
        self._later = self._later or asyncio.get_running_loop().call_later(_LATER_SECONDS, self.touch)

    async def publish(self, link: Link) -> None:
        self._changed.clear()
        if self._later:
            self._later.cancel()
            self._later = None
        self.note(ts=now_ms(), **self._derived())
        await streams.store(link, link.subjects.presence(link.id), msgspec.json.encode(self.presence))

    async def run(self, link: Link) -> None:
        while True:
            await wait_for(self._changed, HEARTBEAT_SECONDS)
            await link.up.wait()
            with contextlib.suppress(CotalError):  # the link reports its own trouble, and the next beat tries again
                await self.publish(link)
            await asyncio.sleep(_GAP_SECONDS)
