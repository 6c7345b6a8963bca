"""Where runs are kept: for each, a head that says how it stands, its source, and its steps in batches."""

import asyncio
from collections.abc import AsyncIterator
from typing import Literal

from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.mesh.nursery import log
from cotal.mesh.streams import Record
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id
from cotal.wire.subjects import Stream

Section = Literal["head", "source", "steps"]


async def heads(link: Link) -> list[Record]:
    pages = streams.pages(link, Stream.RUN, link.subjects.run("*", "head.*"))
    return list({record.subject.rpartition(".")[0]: record async for page in pages for record in page}.values())


class Journal:
    """One run's records. A write fails if another has written since `revision`, which fences out an old driver."""

    def __init__(self, link: Link, run: str) -> None:
        self.revision = 0
        self._link = link
        self._run = run
        self._everything = link.subjects.run(run, ">")
        self._writer = new_id()
        self._writing = asyncio.Lock()

    async def read(self) -> AsyncIterator[tuple[str, bytes]]:
        """Yields each record's section and data, in order."""
        async for page in streams.pages(self._link, Stream.RUN, self._everything, self.revision):
            self.revision = page[-1].seq
            for record in page:
                yield record.subject.split(".")[-2], record.data

    async def append(self, section: Section, data: bytes) -> None:
        """Returns once the data is on disk, however long the broker is away. A refusal is a `conflict`."""
        subject = self._link.subjects.run(self._run, f"{section}.{self._writer}")
        async with self._writing:
            while True:
                try:
                    self.revision = await self._write(subject, data)
                    return
                except CotalError as error:
                    if error.code == "conflict":
                        raise
                    log.warning("%s waits for the broker: %s", self._run, error)
                    await self._link.up.wait()

    async def _write(self, subject: str, data: bytes) -> int:
        fence = {
            "Nats-Expected-Last-Subject-Sequence": str(self.revision),
            "Nats-Expected-Last-Subject-Sequence-Subject": self._everything,
        }
        try:
            return (await streams.store(self._link, subject, data, fence)).seq
        except CotalError as error:
            # The broker checks the fence before it looks for duplicates, so a write whose answer was lost is
            # refused when it is repeated. The writer's id in the subject tells that from another driver's.
            if error.code == "conflict":
                async for page in streams.pages(self._link, Stream.RUN, subject, self.revision):
                    return page[0].seq
            raise
