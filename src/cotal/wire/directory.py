"""The registry's record of a principal. Only the registry writes it; peers read it directly."""

from msgspec import Struct

from cotal.wire.channels import allows, is_concrete
from cotal.wire.messages import Sender
from cotal.wire.names import digest, owner_of
from cotal.wire.presence import Presence, Status
from cotal.wire.rights import Level, Rights
from cotal.wire.subjects import Queue, Stream, id_token, stream_of


class Subscription(Struct, frozen=True, omit_defaults=True, rename="camel"):
    pattern: str
    since: int = 0  # the stream's last sequence at the join; what follows is live
    owes_backfill: bool = False
    writer: str | None = None  # for a transcript, the one id that it follows


class Offer(Struct, frozen=True):
    """Who an invitation's holder becomes."""

    name: str
    rights: Rights


class Principal(Struct, frozen=True, omit_defaults=True, rename="camel", kw_only=True):
    id: str
    name: str
    kind: str = "agent"  # or endpoint, person, service, run
    role: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()
    persona: str | None = None
    parent: str | None = None
    depth: int = 0
    rights: Rights = Rights()
    subscriptions: tuple[Subscription, ...] = ()
    key: str | None = None  # the one public key that can log in; None once revoked
    suspended_key: str | None = None  # the key that it gets back if the operator readmits it
    lasting: bool = False  # its name and mail wait for the same persona's next launch
    held_by: str | None = None  # a manager that keeps the name for it, running or not
    retired: bool = False
    permissions: Level | None = None  # what its launcher set its host to
    paused_at: int | None = None
    enrolled_at: int = 0
    expires_at: int | None = None  # of its credential, unless that is used before then
    machine: str | None = None  # the invited principal that it is, or was enrolled through
    invited_by: str | None = None  # for an invitation or a machine, the id that let it in
    offer: Offer | None = None  # for an invitation that is not yet used
    account: str | None = None  # the id that its broker account was first made for, if not its own

    @property
    def owner(self) -> str:
        return owner_of(self.id)

    @property
    def sender(self) -> Sender:
        return Sender(self.id, self.name, self.role)

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(subscription.pattern for subscription in self.subscriptions)

    @property
    def default_channel(self) -> str | None:
        """The first channel that it reads and may post to."""
        return next((name for name in self.channels if is_concrete(name) and allows(self.rights.post, name)), None)

    @property
    def has_mailbox(self) -> bool:
        return self.rights.profile in ("agent", "admin", "guest") and self.kind not in ("service", "run")

    def hears(self, channel: str) -> bool:
        """Tells whether a mention in this channel reaches it. The operator hears one anywhere, without joining."""
        return self.rights.profile == "admin" or allows(self.channels, channel)

    def channel_queue(self, pattern: str) -> Queue:
        return Queue(stream_of(pattern), f"{id_token(self.id)}-{digest(pattern, 16)}")

    @property
    def own_queues(self) -> tuple[Queue, ...]:
        """The queues that nobody else reads."""
        if not self.has_mailbox:
            return ()
        direct = (Stream.DM, Stream.MENTION) if self.rights.read else (Stream.DM,)
        return (*(Queue(stream, id_token(self.id)) for stream in direct), *map(self.channel_queue, self.channels))

    @property
    def role_queue(self) -> Queue | None:
        return Queue(Stream.ROLE, self.role) if self.role and self.has_mailbox else None


class Member(Struct, frozen=True):
    """A roster row: who it is comes from the directory, and how it is doing from presence."""

    entry: Principal
    presence: Presence | None
    status: Status

    @classmethod
    def at(cls, now: int, entry: Principal, presence: Presence | None) -> "Member":
        return cls(entry, presence, presence.status_at(now) if presence and entry.key else "offline")
