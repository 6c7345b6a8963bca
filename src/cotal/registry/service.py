"""Assembles the registry, lays out a new space, and serves the `registry` endpoint."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from msgspec.structs import replace

from cotal import __version__
from cotal.broker.config import SYSTEM_USER
from cotal.broker.signing import SigningKeys
from cotal.mesh.accounts import Accounts
from cotal.mesh.admin import Streams
from cotal.mesh.client import Client, connect
from cotal.mesh.endpoints import Handlers, relay, serve
from cotal.mesh.feed import watch_streams
from cotal.mesh.link import Link
from cotal.mesh.nursery import Nursery, first_of, log
from cotal.mesh.outbox import Outbox
from cotal.mesh.services import Services
from cotal.registry.cards import ChannelCards
from cotal.registry.enrolment import Enrolments
from cotal.registry.history import HistoryReader
from cotal.registry.index import Index
from cotal.registry.machines import Machines
from cotal.registry.membership import Membership
from cotal.registry.principals import Principals
from cotal.registry.renewal import Renewal
from cotal.registry.repair import Repair
from cotal.registry.retention import Retention
from cotal.registry.watch import ConnectionWatch
from cotal.wire import registry
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.names import LOCAL, OPERATOR, OPERATOR_ID, REGISTRY_ID
from cotal.wire.rights import OPERATOR_RIGHTS, Rights
from cotal.wire.subjects import Stream
from cotal.workspace.meshes import Mesh

OPERATOR_ENTRY = Principal(id=OPERATOR_ID, name=OPERATOR, kind="person", rights=OPERATOR_RIGHTS)
ENROLLER_ENTRY = Principal(id=f"{LOCAL}.enroller", name="cotal-enroller", kind="service", rights=Rights("enroller"))
_OWN_ENTRY = Principal(id=REGISTRY_ID, name="cotal", kind="service", tags=(__version__,), held_by=REGISTRY_ID)
RESTORED_ENTRY = replace(_OWN_ENTRY, tags=("restored",))  # what a restore leaves in its place

_INDEX_EVERY_SECONDS = 0.5
_INDEX_FEEDS = (Stream.CHAT, Stream.TRANSCRIPT, Stream.DM, Stream.ROLE)


class Registry:
    """The registry's parts. Features' services take what they need from its public attributes."""

    def __init__(
        self, client: Client, admin: Streams, accounts: Accounts, keys: SigningKeys, index: Index, mesh: Mesh
    ) -> None:
        self.client = client
        self.accounts = accounts
        self.keys = keys
        self.admin = admin
        self.index = index
        self.mesh = mesh
        self.nursery = Nursery()
        self.restored = False  # this is the first start from a backup
        lifetime = None if mesh.open else mesh.credential_seconds
        self.principals = principals = Principals(client, admin, accounts, keys, lifetime)
        self._watch = ConnectionWatch(client, principals)
        self._cards = ChannelCards(client)
        self.histories = HistoryReader(principals, self._cards, index)
        self.outbox = Outbox(client, _OWN_ENTRY)
        self.retention = Retention(client.link, principals, admin, index, self.outbox)
        self._membership = Membership(principals, admin, self.histories)
        signs_in = mesh.identity_provider is not None
        self.enrolments = Enrolments(
            client, principals, self._membership, self._watch, keys, open_mesh=mesh.open, signs_in=signs_in
        )
        self._machines = Machines(principals, self.enrolments, keys, guests=not signs_in)
        self._renewal = Renewal(principals, self.enrolments, accounts, keys)
        self._repair = Repair(principals, admin, accounts, keys, index, mesh.store)
        self.services = Services()
        self.services.create("service", self)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        await self.admin.create_all()
        await self.principals.load()
        await self._cards.load()
        own = self.principals.by_id.get(REGISTRY_ID)
        self.restored = own == RESTORED_ENTRY
        if self.restored and not self.mesh.open:
            await self._machines.suspend_all()
        outdated = own != _OWN_ENTRY  # another version's grants, or a restored backup
        if outdated and self.mesh.nodes:  # the brokers may still run with another version's exports
            await self.accounts.push(self.keys.built_in_accounts()[self.keys.space_account.public])
        await self._repair.restore(everything=outdated)
        await self.index.open()
        await self.index.check_against_streams()
        await self.services.load()
        if outdated:  # last, so that a crash repeats all of the above
            await self.principals.record(_OWN_ENTRY)
        handlers: Handlers = {
            registry.ENROL: self.enrolments.enrol,
            registry.RELEASE: self.enrolments.release,
            registry.SET_CHANNEL_RIGHTS: self.enrolments.set_channel_rights,
            registry.INVITE: self._machines.invite,
            registry.REDEEM: self._machines.redeem,
            registry.REVOKE: self._machines.revoke,
            registry.READMIT: self._machines.readmit,
            registry.JOIN: self._membership.join,
            registry.LEAVE: self._membership.leave,
            registry.HISTORY: self.histories.read,
            registry.CHANNELS: self.histories.channels,
            registry.THREADS: self.histories.threads,
            registry.SET_CARDS: self._cards.change,
            registry.CLEAR_HISTORY: self.retention.clear,
            registry.DELETE_JOURNAL: self.retention.delete_journal,
            **self.services.handlers,
        }
        link = self.client.link
        async with self.nursery, self.accounts.disconnects(self._on_departure), relay(link), serve(link, handlers):
            self.nursery.start(self._keep_history())
            self.nursery.start(self.principals.keep_listings_right())
            self.nursery.start(self._repair.after_each_reconnect(link))
            self.nursery.start(self._renewal.run())
            self.services.start(self.nursery)
            yield

    def _on_departure(self, principal: str, account: str) -> None:
        self.nursery.start(self._watch.departed(principal))
        self.nursery.start(self._renewal.used(principal, account))

    async def _keep_history(self) -> None:
        """Indexes in batches, so that the daemon spends nothing on a message while it is in flight."""
        while True:
            try:
                async with watch_streams(self.client.link, _INDEX_FEEDS) as written:
                    if self.index.emptied.is_set():
                        self.index.emptied.clear()
                        await self.index.catch_up(*self.index.takers)
                    await self.retention.roll()
                    await first_of(written.wait(), self.index.emptied.wait())
            except CotalError as error:  # such as a full disk
                log.warning("History is behind: %s", error)
            await asyncio.sleep(_INDEX_EVERY_SECONDS)

    async def install(self, fixture: Principal) -> None:
        """Enrols one of the mesh's own principals, which have fixed ids and keys, no parent and no expiry."""
        key = self.keys.own_key(fixture.id)
        before = self.principals.by_id.get(fixture.id)
        subscriptions = before.subscriptions if before else ()
        entry = replace(fixture, key=key.public, lasting=True, held_by=REGISTRY_ID, subscriptions=subscriptions)
        if entry != before:
            await self.principals.save(before, entry)


def trusted_login(mesh: Mesh, keys: SigningKeys) -> Login:
    """Gives the registry's login to the space's own account, where the streams are."""
    return mesh.login_with(keys.trusted_credential(keys.space_account))


def system_link(mesh: Mesh, keys: SigningKeys) -> Link:
    password = {"user": SYSTEM_USER, "password": keys.system_password} if mesh.open else {}
    return Link(mesh.login_with(keys.trusted_credential(keys.system_account)), **password)


@contextlib.asynccontextmanager
async def run_registry(mesh: Mesh, keys: SigningKeys) -> AsyncIterator[Registry]:
    async with connect(trusted_login(mesh, keys)) as client, system_link(mesh, keys) as system:
        admin = Streams(client.link, len(mesh.servers))
        index = Index(client.link, admin, mesh.store / "index.sqlite")
        accounts = Accounts(system, open_mesh=mesh.open, nodes=len(mesh.servers))
        service = Registry(client, admin, accounts, keys, index, mesh)
        try:
            async with service.serving():
                yield service
        finally:
            await index.close()
