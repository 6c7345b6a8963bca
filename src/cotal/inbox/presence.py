"""What a peer shows of itself on the roster. `state.py` keeps these facts up to date."""

from typing import NamedTuple

from msgspec.structs import replace

from cotal import __version__
from cotal.inbox.inbox import Inbox
from cotal.wire.presence import UNTESTED, Card, Presence, Status
from cotal.wire.text import one_line


class Activity(NamedTuple):
    """A tool call, or what a host waits for a person about."""

    what: str  # for everyone, such as "Bash"
    details: str  # for those who may read the transcript, such as "Bash: git push"


class PresenceFacts:
    """The facts that a peer's presence is made from. `Presence` explains each."""

    def __init__(self, card: Card, now: int) -> None:
        self.card = card
        self.activity: str | None = None
        self.dialog: Activity | None = None
        self.active_at: int | None = None
        self.looping_since: int | None = None
        self.conversation: str | None = None
        self.blank = self.unfinished = False
        self.tokens: int | None = None
        self.fault: tuple[str | None, int | None] = (None, None)  # and since when
        self._status: tuple[Status, int] = ("idle", now)
        self._pid: int | None = None
        self._pinned_model = "model" in card.meta

    def describe_host(self, name: str, model: str | None, conversation: str, pid: int) -> None:
        meta = {"host": name, "model": None if self._pinned_model else model}
        self.card = replace(self.card, meta=self.card.meta | {key: one_line(v) for key, v in meta.items() if v})
        self.conversation, self._pid = conversation or self.conversation, pid or self._pid

    def show_dialog(self, dialog: Activity | None, now: int) -> None:
        self.dialog = dialog
        self._status = ("waiting", max(now, self._status[1] + 1))  # views ask again when this changes

    def update(self, status: Status, fault: str | None, now: int) -> None:
        """Notes the status and the fault, each with the time at which it began."""
        if status != self._status[0]:
            self._status = (status, now)
        if fault != self.fault[0]:
            self.fault = (fault, now if fault else None)

    def with_version(self, fault: str) -> str:
        """Adds that the host is newer than the tested one, if it is, since that is then the likely cause."""
        return "; ".join(filter(None, (fault, self.card.meta.get(UNTESTED))))

    def presence(self, inbox: Inbox, now: int, backlog: int, *, wakeable: bool, stalls_after: int) -> Presence:
        return Presence(
            card=self.card,
            status=self._status[0],
            status_since=self._status[1],
            ts=now,
            activity=self.dialog.what if self.dialog else self.activity,
            attention=inbox.attention,
            channel_modes=dict(list(inbox.channel_modes.items())[:64]),
            active_at=self.active_at,
            fault=self.fault[0],
            fault_since=self.fault[1],
            held_since=self.looping_since,
            wakeable=wakeable,
            stalls_after=stalls_after,
            unread=len(inbox.unread) + backlog,
            unread_since=next((mail.received for mail in inbox.unread.values()), None),
            host_pid=self._pid,
            conversation=self.conversation,
            blank=self.blank,
            unfinished=self.unfinished,
            tokens=self.tokens,
            version=__version__,
        )
