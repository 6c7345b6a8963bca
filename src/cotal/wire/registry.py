"""The commands of the `registry` endpoint."""

from cotal.wire import limits
from cotal.wire.cards import ChannelCard
from cotal.wire.channels import check_channel
from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.directory import Offer, Principal
from cotal.wire.messages import Posted, Sender
from cotal.wire.rights import Level, Rights


class Applicant(Contract, frozen=True, kw_only=True):
    """Who wants to join, and with what rights."""

    name: str
    kind: str = "agent"
    role: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()
    persona: str | None = None
    author: str | None = None  # the peer that defined the persona, which is then no namesake's
    rights: Rights = Rights()
    subscribe: tuple[str, ...] = ()
    parent: str | None = None  # the caller, unless a manager acts for someone
    exact_name: bool = False  # refuse a taken name, rather than numbering it
    replace: bool = False  # take over from this same principal even while it is connected
    lasting: bool = True  # False for a workflow's agents. A numbered name is never lasting
    hold: bool = False  # keep the name until `release`, whether or not it is connected
    permissions: Level | None = None
    resume: str | None = None  # the id to come back under, with its name, channels and mail


class Enrolment(Contract, frozen=True):
    applicant: Applicant
    public_key: str


class Enrolled(Contract, frozen=True):
    entry: Principal
    jwt: str


class Release(Contract, frozen=True):
    id: str
    key: str | None = None  # do nothing if the principal has since enrolled under another key
    resumable: bool = False  # revoke the credential, but keep the name and the mail for a `resume`


class ChannelRights(Contract, frozen=True):
    """Gives a running agent one channel, or takes back one that was given. None leaves that right as it is."""

    id: str
    channel: str
    read: bool | None = None
    post: bool | None = None


class Channel(Contract, frozen=True):
    channel: str


class JoinedChannel(Contract, frozen=True):
    entry: Principal
    already: bool = False
    history: tuple[Posted, ...] = ()


class HistoryQuery(Contract, frozen=True):
    """The newest `limit` messages or, given `after`, the oldest that follow that sequence."""

    channel: str = ">"
    dms: bool = False  # DMs and role requests instead; an agent gets only those it sent or was sent
    after: int | None = None
    before: int | None = None
    since: int | None = None  # epoch milliseconds
    sender: str | None = None  # an id
    to: str | None = None  # with `dms`: an id, or @role
    limit: int = limits.BACKFILL_MESSAGES


class History(Contract, frozen=True):
    posts: tuple[Posted, ...] = ()
    more: bool = False
    gone: bool = False  # some of what follows `after` has rolled off or lies outside the replay policy


class MessageThread(Contract, frozen=True):
    """All the DMs or role requests from one sender to one target."""

    sender: Sender
    target: str  # an id, or @role
    to: str  # a name, or @role
    messages: int
    ts: int  # of the newest
    gist: str


class Threads(Contract, frozen=True):
    threads: tuple[MessageThread, ...] = ()  # those last written to, oldest first


class ChannelRow(Contract, frozen=True):
    name: str
    card: ChannelCard  # with the space's defaults applied
    registered: bool = False
    messages: int = 0


class Channels(Contract, frozen=True):
    channels: tuple[ChannelRow, ...] = ()
    unindexed: int = 0  # messages that are not counted yet, and whose channels may be missing

    @property
    def caveat(self) -> str:
        return f"The list is incomplete: the daemon has {self.unindexed:,} more messages to index."


class Cards(Contract, frozen=True):
    """Fields to merge into the space's defaults and into channels' cards."""

    defaults: ChannelCard | None = None
    channels: dict[str, ChannelCard] = {}  # noqa: RUF012 - msgspec copies an empty default
    remove: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for channel in (*self.channels, *self.remove):
            check_channel(channel)


class EndedRun(Contract, frozen=True):
    run: str


class Clear(Contract, frozen=True):
    dms: bool = False


class Cleared(Contract, frozen=True):
    messages: int


ENROL = Command("registry", "enrol", Enrolment, Enrolled, "launcher")
RELEASE = Command("registry", "release", Release, Nothing, "launcher")
SET_CHANNEL_RIGHTS = Command("registry", "set-channel-rights", ChannelRights, Nothing, "control")
JOIN = Command("registry", "join", Channel, JoinedChannel, "peer")
LEAVE = Command("registry", "leave", Channel, Principal, "peer")
HISTORY = Command("registry", "history", HistoryQuery, History, "anyone", "read", timeout=60)
CHANNELS = Command("registry", "channels", Nothing, Channels, "anyone", "read")
THREADS = Command("registry", "threads", Nothing, Threads, "admin", "read")
SET_CARDS = Command("registry", "set-cards", Cards, Nothing, "admin")
DELETE_JOURNAL = Command("registry", "delete-journal", EndedRun, Nothing, "control", timeout=60)
CLEAR_HISTORY = Command("registry", "clear-history", Clear, Cleared, "admin", timeout=600)


class Invite(Contract, frozen=True):
    offer: Offer
    public_key: str
    seconds: float


class Redeem(Contract, frozen=True):
    public_key: str


class Revoke(Contract, frozen=True):
    name: str  # or id


class Revoked(Contract, frozen=True):
    names: tuple[str, ...]
    suspended: tuple[str, ...] = ()  # those whom it had let in


class Readmit(Contract, frozen=True):
    names: tuple[str, ...]


INVITE = Command("registry", "invite", Invite, Enrolled, "admin")
REDEEM = Command("registry", "redeem", Redeem, Enrolled, "invited")
REVOKE = Command("registry", "revoke", Revoke, Revoked, "owner", timeout=120)
READMIT = Command("registry", "readmit", Readmit, Readmit, "admin", timeout=120)
