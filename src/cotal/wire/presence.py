"""What a peer says about itself. Readers judge from its age whether to believe it."""

from typing import Literal

from msgspec import Struct

Status = Literal["idle", "working", "waiting", "offline"]
Attention = Literal["open", "dnd", "focus"]
ChannelMode = Literal["normal", "quiet", "muted"]

HEARTBEAT_SECONDS = 15
LATE_SECONDS = 1.5 * HEARTBEAT_SECONDS
HOST_NOT_UNDERSTOOD = "host not understood"  # how that fault begins
UNTESTED = "untested"  # the key in a card's meta that says so, if its host is newer than the tested one
GONE_SECONDS = 4 * HEARTBEAT_SECONDS


class Card(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    kind: str
    role: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()
    meta: dict[str, str] = {}  # for display: host, model, and the agent file's own keys


class Presence(Struct, frozen=True, omit_defaults=True, rename="camel", kw_only=True):
    card: Card
    status: Status
    ts: int
    activity: str | None = None
    attention: Attention = "open"
    channel_modes: dict[str, ChannelMode] = {}
    status_since: int | None = None
    active_at: int | None = None  # the host's last sign of progress
    fault: str | None = None  # why mail is not reaching the model
    fault_since: int | None = None
    held_since: int | None = None  # loop control is holding its wakes
    wakeable: bool = False  # mail reaches it without its asking
    stalls_after: int | None = None  # milliseconds without progress
    unread: int = 0
    unread_since: int | None = None
    host_pid: int | None = None
    conversation: str | None = None  # the host's own id, for resuming
    blank: bool = False  # that conversation has had no turn, so its host may not have saved it
    unfinished: bool = False  # its last turn is going on, or was cut short
    tokens: int | None = None
    version: str | None = None

    def status_at(self, now: int) -> Status:
        return "offline" if now - self.ts > GONE_SECONDS * 1000 else self.status
