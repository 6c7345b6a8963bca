"""Which of a cluster's daemons is the active one. Each times the lease by its own clock, so clocks need not agree."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

import msgspec

from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.mesh.nursery import Nursery
from cotal.wire.errors import CotalError
from cotal.wire.subjects import Stream

_BEAT_SECONDS = 1
_VALID_SECONDS = 8  # without a renewal, before the holder lets go
_LAPSED_SECONDS = 10  # without a change, before another takes it


class Lease:
    def __init__(self, link: Link, holder: str) -> None:
        self._link = link
        self._holder = holder.encode()
        self._subject = link.subjects.all(Stream.LEASE).replace(">", "daemon")
        self._seq = 0

    async def hold(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Waits for the lease, then does the work until it fails or the lease is lost."""
        await self._take()
        try:
            async with Nursery() as nursery:
                await asyncio.wait([nursery.start(work()), nursery.start(self._keep())], return_when="FIRST_COMPLETED")
        finally:
            with contextlib.suppress(CotalError):  # it will lapse instead
                await self._write(b"")

    async def _write(self, data: bytes) -> bool:
        """Writes the lease, or returns False if anyone has written since we last looked."""
        fence = {"Nats-Expected-Last-Subject-Sequence": str(self._seq)}
        reply = await self._link.request(self._subject, data, fence, timeout=2)
        stored = msgspec.json.decode(reply.data, type=streams.StoreAck)
        self._seq = self._seq if stored.error else stored.seq
        return stored.error is None

    async def _look(self) -> bytes:
        record = await streams.last(self._link, Stream.LEASE, self._subject)
        self._seq = record.seq if record else 0
        return record.data if record else b""

    async def _take(self) -> None:
        changed_at = monotonic()
        while True:
            seen, holder = self._seq, await self._look()
            changed_at = changed_at if seen == self._seq else monotonic()
            free = holder in (b"", self._holder) or monotonic() - changed_at > _LAPSED_SECONDS
            if free and await self._write(self._holder):
                return
            await asyncio.sleep(_BEAT_SECONDS)

    async def _keep(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_VALID_SECONDS) as deadline:
                while True:
                    await asyncio.sleep(_BEAT_SECONDS)
                    asked, ours = asyncio.get_running_loop().time(), self._seq
                    with contextlib.suppress(CotalError):  # the stream is between leaders
                        if await self._write(self._holder):
                            deadline.reschedule(asked + _VALID_SECONDS)
                            continue
                        # Either another has it, or a write of ours was stored and its answer lost.
                        if await self._look() != self._holder:
                            self._seq = ours
                            return
