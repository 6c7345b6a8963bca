"""Makes again what the broker has lost of all that follows from the directory: streams, queues and accounts."""

import asyncio
from pathlib import Path

from cotal.broker.signing import SigningKeys
from cotal.mesh.accounts import Accounts
from cotal.mesh.admin import Streams
from cotal.mesh.link import Link
from cotal.mesh.nursery import log
from cotal.registry.index import Index
from cotal.registry.principals import Principals
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.subjects import Queue


def _queues_of(entry: Principal) -> set[Queue]:
    return {*entry.own_queues, *filter(None, [entry.role_queue])}


class Repair:
    def __init__(
        self,
        principals: Principals,
        admin: Streams,
        accounts: Accounts,
        keys: SigningKeys,
        index: Index,
        store: Path,
    ) -> None:
        self._principals = principals
        self._admin = admin
        self._accounts = accounts
        self._keys = keys
        self._index = index
        self._store = store

    async def restore(self, *, everything: bool = False) -> None:
        """Saves again each principal whose account or queue is missing, or with `everything`, all of them."""
        entries = list(self._principals.by_name.values())
        streams = {queue.stream for entry in entries for queue in _queues_of(entry)}
        present = {Queue(stream, queue.name) for stream in streams for queue in await self._admin.queues(stream)}
        accounts = {entry.id: self._keys.account_of(entry) for entry in entries if entry.key}
        missing = await self._accounts.missing(set(accounts.values()))
        for entry in entries:
            if (everything and entry.key) or accounts.get(entry.id) in missing or not _queues_of(entry) <= present:
                async with self._principals.lock(entry.id):
                    if self._principals.by_id[entry.id] is entry:  # or it has been saved meanwhile
                        await self._save(entry, _queues_of(entry) - present)

    async def _save(self, entry: Principal, missing: set[Queue]) -> None:
        """Makes a principal's queues again. Each takes up its stored position, which the broker refuses if garbled."""
        try:
            await self._principals.save(None, entry)
        except CotalError as error:
            if "error creating store" not in str(error):
                raise
            for queue in missing:
                for position in self._store.glob(f"jetstream/*/streams/{queue.stream}/obs/{queue.name}/o.dat"):
                    position.unlink()
            await self._principals.save(None, entry)

    async def after_each_reconnect(self, link: Link) -> None:
        """Checks the broker whenever it comes back, since it may have been restarted on damaged files."""
        changed = asyncio.Event()
        with link.watching_changes(changed.set):
            while True:
                await changed.wait()
                await link.up.wait()
                changed.clear()
                try:
                    await self._admin.create_all()
                    await self.restore()
                    await self._index.check_against_streams()
                except CotalError as error:
                    log.warning("The broker's streams and accounts were not checked: %s", error)
