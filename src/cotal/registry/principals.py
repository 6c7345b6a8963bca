"""The record of every principal, and the broker state that follows from it: its account and its queues."""

import asyncio

import msgspec

from cotal.broker.signing import SigningKeys
from cotal.mesh import streams
from cotal.mesh.accounts import Accounts
from cotal.mesh.admin import Streams
from cotal.mesh.client import Client
from cotal.mesh.nursery import all_of, log
from cotal.wire.channels import reduced
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.messages import Sender
from cotal.wire.names import did_you_mean, name_key, quote
from cotal.wire.rights import Rights
from cotal.wire.subjects import ANY, Queue, Stream


class Principals:
    """A copy in memory of the directory stream's entries. Change an entry under its `lock`."""

    def __init__(
        self, client: Client, admin: Streams, accounts: Accounts, keys: SigningKeys, lifetime: int | None
    ) -> None:
        self.lifetime = lifetime  # of an unused credential, in seconds. An open mesh has none
        self._client = client
        self._subjects = client.link.subjects
        self._admin = admin
        self._accounts = accounts
        self._keys = keys
        self._locks = [asyncio.Lock() for _ in range(64)]
        self.by_id: dict[str, Principal] = {}
        self.by_name: dict[str, Principal] = {}
        self._spare: dict[tuple[str, str | None], list[str]] = {}  # accounts, by their last holder's owner and role

    async def load(self) -> None:
        entries = await self._client.directory.entries(retired=True)
        for entry in sorted(entries, key=lambda entry: entry.enrolled_at):
            self.note(entry)
        last = sorted(self.by_id.values(), key=lambda entry: (not entry.retired, entry.enrolled_at))
        for holder in {entry.account or entry.id: entry for entry in last}.values():
            self._set_aside(holder)

    def _set_aside(self, entry: Principal) -> None:
        if entry.retired and not entry.lasting:  # a lasting id can come back, to its own account
            self._spare.setdefault((entry.owner, entry.role), []).append(entry.account or entry.id)

    def spare_account(self, owner: str, role: str | None) -> str | None:
        """Gives a retired agent's account for reuse, as the broker keeps deleted ones in memory until it restarts.

        The role must match, because a pull on its shared queue can outlive the holder that made it.
        """
        spare = self._spare.get((owner, role))
        return spare.pop(0) if spare else None

    def new_expiry(self) -> int | None:
        return None if self.lifetime is None else now_ms() + self.lifetime * 1000

    def lock(self, principal: str) -> asyncio.Lock:
        return self._locks[hash(principal) % len(self._locks)]

    def note(self, entry: Principal) -> None:
        """Stores an entry in memory only, which is enough to take its name."""
        key = name_key(entry.name)
        self.by_id[entry.id] = entry
        if not entry.retired:
            self.by_name[key] = entry
        elif key in self.by_name and self.by_name[key].id == entry.id:
            del self.by_name[key]

    def get(self, principal: str) -> Principal:
        entry = self.by_id.get(principal)
        if entry is None or entry.retired:
            raise CotalError(f"The mesh has no principal {principal}: start the agent again.", "not-found")
        return entry

    def named(self, name: str) -> Principal:
        """Finds a principal by name, or else by id."""
        if entry := self.by_name.get(name_key(name)) or self.by_id.get(name):
            return entry
        hint = did_you_mean(name, [entry.name for entry in self.by_name.values()])
        raise CotalError(f"No peer is named {quote(name)}.{hint or ' See the roster.'}", "not-found")

    def sender(self, principal: str) -> Sender:
        return self.by_id[principal].sender if principal in self.by_id else Sender(principal, principal)

    def _listings(self, entry: Principal | None) -> set[str]:
        """Gives the subjects, besides its id's, under which an entry is found."""
        if entry is None or entry.retired:
            return set()
        by_role = [self._subjects.by_role(entry.role, entry.id)] if entry.role else []
        return {self._subjects.by_name(name_key(entry.name)), *by_role}

    def _filters(self, entry: Principal) -> dict[Queue, tuple[list[str], int | None]]:
        subjects, queues = self._subjects, dict[Queue, tuple[list[str], int | None]]()
        for queue in entry.own_queues:
            if queue.stream is Stream.DM:
                queues[queue] = ([subjects.dm(entry.id, ANY)], None)
            elif queue.stream is Stream.MENTION:
                queues[queue] = (list(reduced(subjects.mention(entry.id, ANY, p) for p in entry.rights.read)), None)
        for subscription in entry.subscriptions:
            queue = entry.channel_queue(subscription.pattern)
            subject = subjects.chat if queue.stream is Stream.CHAT else subjects.transcript
            queues[queue] = ([subject(subscription.writer or ANY, subscription.pattern)], subscription.since)
        if entry.role_queue:
            queues[entry.role_queue] = ([subjects.role(entry.role_queue.name, ANY)], None)
        return queues

    async def save(self, before: Principal | None, entry: Principal) -> None:
        """Makes the broker agree with `entry`. Access changes before the record, so a crash errs on the safe side."""
        old = {} if before is None or before.retired else self._filters(before)
        new = {} if entry.retired else self._filters(entry)
        for queue in old:
            # Mentions wait on a work queue, so a consumer made afresh under a new ACL loses none.
            if queue.stream is not Stream.ROLE and old[queue] != new.get(queue):
                await self._admin.delete_queue(queue)
        fresh = before is None or before.key != entry.key
        await all_of(
            self.push(entry),
            *(self._admin.make_queue(q, *new[q]) for q in new if (fresh and entry.key) or new[q] != old.get(q)),
        )
        for subject in self._listings(before) - self._listings(entry):  # while nobody else can take its name
            await self._admin.purge_subject(Stream.DIRECTORY, subject)
        await self.record(entry)
        if entry.retired:
            await self._admin.purge_subject(Stream.PRESENCE, self._subjects.presence(entry.id))
        self._set_aside(entry)

    async def set_rights(self, before: Principal, rights: Rights) -> None:
        """Changes a principal's rights at once, and ends its subscriptions to what it may no longer read."""
        kept = tuple(s for s in before.subscriptions if s.writer or rights.may_read(s.pattern))
        await self.save(before, msgspec.structs.replace(before, rights=rights, subscriptions=kept))

    async def keep_listings_right(self) -> None:
        """Repairs the listings now, and whenever the broker comes back.

        After a crash, the broker brings back an earlier version of a record that was purged.
        """
        link, reconnected = self._client.link, asyncio.Event()
        with link.watching_changes(reconnected.set):
            while True:
                await link.up.wait()
                reconnected.clear()
                try:
                    await self._repair_listings()
                except CotalError as error:
                    log.warning("The directory's listings were not checked: %s", error)
                await reconnected.wait()

    async def _repair_listings(self) -> None:
        link = self._client.link
        listed = {
            record.subject: msgspec.json.decode(record.data, type=Principal).id
            for subject in (self._subjects.by_name("*"), self._subjects.by_role("*", ANY))
            async for page in streams.pages(link, Stream.DIRECTORY, subject)
            for record in page
        }
        for subject, principal in listed.items():
            if subject not in self._listings(self.by_id.get(principal)):
                await self._admin.purge_subject(Stream.DIRECTORY, subject)
        # This also lists again whoever took a name just as its stale listing was purged.
        for entry in list(self.by_name.values()):
            if any(listed.get(subject) != entry.id for subject in self._listings(entry)):
                async with self.lock(entry.id):
                    await self.record(self.by_id[entry.id])

    async def push(self, entry: Principal) -> None:
        await self._accounts.push(self._keys.account_jwt(entry))
        if entry.retired:
            await self._accounts.delete(self._keys.deletion_jwt(entry))

    async def record(self, entry: Principal) -> None:
        """Writes an entry to the directory, for a change that affects neither its account nor its queues."""
        self.note(entry)
        data = msgspec.json.encode(entry)
        subjects = (self._subjects.by_id(entry.id), *self._listings(entry))
        await all_of(*(streams.store(self._client.link, subject, data) for subject in subjects))
