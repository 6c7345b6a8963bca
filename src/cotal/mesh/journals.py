"""Where runs are kept: for each, a head that says how it stands, its source, and its steps in batches."""

import asyncio
from collections.abc import AsyncIterator
from typing import Literal

from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.mesh.streams import Record
from cotal.mesh.tasks import log
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id
from cotal.wire.subjects import Stream

Section = Literal["head", "source", "steps"]


async def heads(link: Link) -> list[Record]:
    pages = streams.pages(link, Stream.RUN, link.subjects.run("*", "head"))
    return list({record.subject: record async for page in pages for record in page}.values())


class Journal:
    """A write succeeds only if nobody else has written since `revision`, which fences out an old driver."""

    def __init__(self, link: Link, run: str) -> None:
        self.revision = 0
        self._link = link
        self._run = run
        self._writing = asyncio.Lock()

    async def read(self) -> AsyncIterator[tuple[str, bytes]]:
        """Each record's section and data, in order."""
        async for page in streams.pages(self._link, Stream.RUN, self._link.subjects.run(self._run, "*"), self.revision):
            self.revision = page[-1].seq
            for record in page:
                yield record.subject.rpartition(".")[2], record.data

    async def append(self, section: Section, data: bytes) -> None:
        """Returns once the data is on disk, however long the broker is away. A refusal is a `conflict`."""
        subjects = self._link.subjects
        async with self._writing:
            headers = {
                "Nats-Msg-Id": new_id(),
                "Nats-Expected-Last-Subject-Sequence": str(self.revision),
                "Nats-Expected-Last-Subject-Sequence-Subject": subjects.run(self._run, "*"),
            }
            while True:
                try:
                    self.revision = (
                        await streams.store(self._link, subjects.run(self._run, section), data, headers)
                    ).seq
                    return
                except CotalError as error:
                    if error.code == "conflict":
                        raise
                    log.warning("%s waits for the broker: %s", self._run, error)
                    await self._link.up.wait()
