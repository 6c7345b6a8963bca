"""A run as a principal of its own, with the rights that its starter had."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from cotal.mesh.client import Client, connect
from cotal.mesh.outbox import Outbox
from cotal.runs.run import ActiveRun
from cotal.wire import registry
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.messages import Draft, Part

_ACTS_AT_ONCE = 16  # a wide fanOut must not take all of the daemon's sockets


class RunPrincipal:
    """Acts for a run. It enrols at its first act and connects only for each, so a waiting run costs nothing."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._enrolled: tuple[Principal, Login] | None = None
        self._enrolling = asyncio.Lock()
        self._acts = asyncio.Semaphore(_ACTS_AT_ONCE)

    @contextlib.asynccontextmanager
    async def acting(self, still_wanted: Callable[[], bool] = lambda: True) -> AsyncIterator[Client]:
        async with self._acts:
            if not still_wanted():
                raise CotalError("The step ended while it waited in line.", "failed-precondition")
            async with self.connected() as client:
                yield client

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[Client]:
        """Connects without taking a place in line, for an act that may wait for long."""
        async with connect((await self._enrol())[1]) as client:
            yield client

    async def send(self, reader: str, message_id: str, parts: tuple[Part, ...], expires_at: int | None) -> None:
        """Sends a DM, which the reader sees once however often it is sent under this id."""
        async with self.acting() as client:
            draft = Draft("dm", reader, parts[0].text, id=message_id, parts=parts, expires_at=expires_at)
            await Outbox(client, (await self._enrol())[0]).send(draft)

    async def entry(self) -> Principal | None:
        return await self._run.client.directory.by_name(self._run.id)

    async def release(self, *, for_good: bool) -> None:
        """Revokes the run's key. A run that may be retried stays in the directory, as the parent of its agents."""
        if entry := await self.entry():
            await self._run.client.call(registry.RELEASE, registry.Release(id=entry.id, resumable=not for_good))

    async def _enrol(self) -> tuple[Principal, Login]:
        """Enrols the run once for this driver, under a new key, which revokes the last driver's."""
        run = self._run
        async with self._enrolling:
            if self._enrolled is None:
                earlier = await self.entry()
                applicant = registry.Applicant(
                    name=run.id,
                    kind="run",
                    rights=replace(run.head.rights, workflow=True),
                    parent=run.head.starter.id,
                    exact_name=True,
                    replace=True,
                    lasting=False,
                    hold=True,
                    resume=earlier.id if earlier else None,
                )
                self._enrolled = await run.client.enrol(applicant)
            return self._enrolled
