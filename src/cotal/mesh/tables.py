"""Records that a feature's service keeps for good: the latest under each key. Only the registry can reach them."""

from typing import Generic, TypeVar

import msgspec

from cotal.mesh import streams
from cotal.mesh.admin import Streams
from cotal.mesh.link import Link
from cotal.wire.subjects import Stream

T = TypeVar("T")


class Table(Generic[T]):
    """One kind of record. Its name and its keys go into subjects, so they hold no space or wildcard."""

    def __init__(self, link: Link, admin: Streams, name: str, kind: type[T], *, days: int | None = None) -> None:
        """Opens a table. With `days`, the broker deletes each record that long after it was written."""
        self._link = link
        self._admin = admin
        self._prefix = link.subjects.all(Stream.STATE).replace(">", f"{name}.")
        self._kind = kind
        self._headers = {"Nats-TTL": f"{days * 24}h"} if days else None

    async def load(self) -> dict[str, T]:
        """Reads every record, in the order in which they were last written."""
        return {
            record.subject.removeprefix(self._prefix): msgspec.json.decode(record.data, type=self._kind)
            async for page in streams.pages(self._link, Stream.STATE, f"{self._prefix}>")
            for record in page
        }

    async def put(self, key: str, record: T) -> None:
        """Returns once the record is on disk."""
        await streams.store(self._link, self._prefix + key, msgspec.json.encode(record), self._headers)

    async def delete(self, key: str) -> None:
        await self._admin.purge_subject(Stream.STATE, self._prefix + key)
