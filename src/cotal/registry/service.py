"""Assembles the registry, lays out a new space, and serves the `registry` endpoint."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator

from msgspec.structs import replace

from cotal import __version__
from cotal.broker.authority import Authority
from cotal.broker.config import SYSTEM_USER
from cotal.mesh.accounts import Accounts
from cotal.mesh.admin import Streams
from cotal.mesh.client import Client, connect
from cotal.mesh.endpoints import Handlers, serve
from cotal.mesh.feed import stirrings
from cotal.mesh.link import Link
from cotal.mesh.outbox import Outbox
from cotal.mesh.relay import relay
from cotal.mesh.tasks import Tasks, log
from cotal.registry.brake import Brake
from cotal.registry.cards import ChannelCards
from cotal.registry.claims import FileClaims
from cotal.registry.enrolment import Enrolments
from cotal.registry.followup import FollowUp
from cotal.registry.history import Histories
from cotal.registry.index import Index
from cotal.registry.ledger import Ledger
from cotal.registry.machines import Machines
from cotal.registry.membership import Membership
from cotal.registry.principals import Principals
from cotal.registry.receipts import ReceiptDesk
from cotal.registry.renewal import Renewal
from cotal.registry.replies import Replies
from cotal.registry.retention import Retention
from cotal.registry.search import Search, Words
from cotal.registry.watch import Watch
from cotal.wire import brake, claims, machines, policy, receipts, registry, search
from cotal.wire.directory import Entry
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.names import LOCAL, OPERATOR, OPERATOR_ID, REGISTRY_ID
from cotal.wire.rights import OPERATOR_RIGHTS, Rights
from cotal.wire.subjects import Stream
from cotal.workspace.meshes import Mesh

OPERATOR_ENTRY = Entry(id=OPERATOR_ID, name=OPERATOR, kind="person", rights=OPERATOR_RIGHTS)
ENROLLER_ENTRY = Entry(id=f"{LOCAL}.enroller", name="cotal-enroller", kind="service", rights=Rights("enroller"))
_OWN_ENTRY = Entry(id=REGISTRY_ID, name="cotal", kind="service", tags=(__version__,), held_by=REGISTRY_ID)

_INDEX_EVERY_SECONDS = 0.5
_INDEX_FEEDS = (Stream.CHAT, Stream.TRANSCRIPT, Stream.DM, Stream.ROLE)


class Registry:
    def __init__(
        self, client: Client, admin: Streams, accounts: Accounts, authority: Authority, index: Index, mesh: Mesh
    ) -> None:
        self._client = client
        self._accounts = accounts
        self._authority = authority
        self._admin = admin
        self.tasks = Tasks()
        lifetime = None if mesh.open else mesh.credential_seconds
        self.principals = principals = Principals(client, admin, accounts, authority, lifetime)
        self._watch = Watch(client, principals)
        self._cards = ChannelCards(client, admin)
        self._histories = Histories(principals, self._cards, index)
        outbox, ledger, words = Outbox(client, _OWN_ENTRY), Ledger(index.db, principals), Words(index.db)
        index.derived += [ledger, words]
        index.takers[Stream.RECEIPT] = ledger.add_marks
        self._retention = Retention(principals, admin, index, outbox)
        self._desk = ReceiptDesk(client, principals, index, ledger)
        self._follow_up = FollowUp(client, principals, self._histories, self._desk, ledger, outbox)
        self._replies = Replies(client, admin, self._histories, self._desk, ledger)
        self._search = Search(principals, self._histories, index, words)
        self._brake = Brake(client, principals)
        self._claims = FileClaims(client, principals)
        self._membership = Membership(principals, admin, self._histories)
        self._enrolments = Enrolments(client, principals, self._membership, self._watch, authority, open_mesh=mesh.open)
        self._machines = Machines(principals, self._enrolments, authority)
        self._renewal = Renewal(principals, self._enrolments, accounts, authority)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        await self._admin.lay_out()
        await self.principals.load()
        await self._cards.load()
        self._desk.policy = await self._client.directory.policy()
        if self.principals.by_id.get(REGISTRY_ID) != _OWN_ENTRY:  # another version's grants, or a restored backup
            for entry in list(self.principals.by_name.values()):
                if entry.key:
                    await self.principals.save(None, entry)
            await self.principals.record(_OWN_ENTRY)
        handlers: Handlers = {
            registry.ENROL: self._enrolments.enrol,
            registry.RELEASE: self._enrolments.release,
            registry.SET_CHANNEL_RIGHTS: self._enrolments.set_channel_rights,
            machines.INVITE: self._machines.invite,
            machines.REDEEM: self._machines.redeem,
            machines.REVOKE: self._machines.revoke,
            registry.JOIN: self._membership.join,
            registry.LEAVE: self._membership.leave,
            registry.HISTORY: self._histories.read,
            registry.CHANNELS: self._histories.channels,
            registry.SET_CARDS: self._cards.change,
            registry.CLEAR_HISTORY: self._retention.clear,
            policy.SET_POLICY: self._desk.set_policy,
            receipts.RECEIPTS: self._desk.receipts,
            receipts.STUCK: self._desk.stuck,
            receipts.AWAIT_REPLY: self._replies.await_reply,
            receipts.COLLECT_REPLY: self._replies.collect_reply,
            receipts.MARK_READ: self._replies.mark_read,
            receipts.REPORT_LOOP: self._follow_up.report_loop,
            brake.PAUSE: self._brake.pause,
            brake.UNPAUSE: self._brake.unpause,
            search.SEARCH: self._search.search,
            claims.WRITE: self._claims.write,
            claims.TAKE: self._claims.take,
            claims.RELEASE: self._claims.release,
            claims.LIST: self._claims.show,
        }
        link = self._client.link
        async with self.tasks, self._accounts.disconnects(self._on_departure), relay(link), serve(link, handlers):
            self.tasks.start(self._keep_history())
            self.tasks.start(self._renewal.run())
            self.tasks.start(self._follow_up.run())
            yield

    def _on_departure(self, principal: str, account: str) -> None:
        self.tasks.start(self._watch.departed(principal))
        self.tasks.start(self._renewal.used(principal, account))

    async def _keep_history(self) -> None:
        """Indexes in batches, so that the daemon spends nothing on a message while it is in flight."""
        while True:
            try:
                async with stirrings(self._client.link, _INDEX_FEEDS) as written:
                    await self._retention.roll()
                    await written.wait()
            except (CotalError, sqlite3.OperationalError) as error:  # such as a full disk
                log.warning("History is behind: %s", error)
            await asyncio.sleep(_INDEX_EVERY_SECONDS)

    async def install(self, fixture: Entry) -> None:
        """One of the mesh's own principals, which have fixed ids and keys, no parent and no expiry."""
        key = self._authority.own_key(fixture.id)
        before = self.principals.by_id.get(fixture.id)
        subscriptions = before.subscriptions if before else ()
        entry = replace(fixture, key=key.public, lasting=True, held_by=REGISTRY_ID, subscriptions=subscriptions)
        if entry != before:
            await self.principals.save(before, entry)


def trusted_login(mesh: Mesh, authority: Authority) -> Login:
    """In the space's own account, where the streams are."""
    return mesh.login_with(authority.trusted_credential(authority.space_account))


def system_link(mesh: Mesh, authority: Authority) -> Link:
    password = {"user": SYSTEM_USER, "password": authority.system_password} if mesh.open else {}
    return Link(mesh.login_with(authority.trusted_credential(authority.system_account)), **password)


@contextlib.asynccontextmanager
async def run_registry(mesh: Mesh, authority: Authority) -> AsyncIterator[Registry]:
    async with connect(trusted_login(mesh, authority)) as client, system_link(mesh, authority) as system:
        admin = Streams(client.link, len(mesh.servers))
        index = Index(client.link, admin, mesh.store / "index.sqlite")
        with contextlib.closing(index.db):
            accounts = Accounts(system, open_mesh=mesh.open, nodes=len(mesh.servers))
            service = Registry(client, admin, accounts, authority, index, mesh)
            async with service.serving():
                yield service
