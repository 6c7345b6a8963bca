"""The mail that one agent holds. It says what to show, what to wake for, and what may be acknowledged."""

from collections.abc import Callable, Iterable
from typing import get_args

from msgspec.structs import replace

from cotal.inbox.attention import Arrival, Treatment, treatment
from cotal.inbox.mail import Mail, summary
from cotal.inbox.paging import Page, paginate, probe, reminder, width
from cotal.inbox.recent import remember
from cotal.wire.presence import Attention, ChannelMode
from cotal.wire.runs import is_turn

_ORDER = {arrival: rank for rank, arrival in enumerate(get_args(Arrival))}
_REMEMBERED = 4_096
HEADING = "Cotal mail. Each tag quotes the sender that it names, who sees only what you send with a cotal tool."
_FOLLOWS = "It follows by itself."


class Inbox:
    """Unread mail. It leaves in two steps: a page leases it, and `confirm` clears it once the model has it."""

    def __init__(self, attention: Attention = "open", channel_modes: dict[str, ChannelMode] | None = None) -> None:
        self._defaults = (attention, channel_modes or {})
        self.attention, self.channel_modes = self._defaults
        self.recall: dict[str, int] = {}  # per channel, the sequence after which chatter was left on it
        self.loop_limit = 0  # mail with this many hops wakes nobody; 0 for no limit
        self.doubts_kept = False  # the host may have dropped the mail that is noted as kept
        self.unread: dict[tuple[str, str], Mail] = {}
        self._cleared: dict[tuple[str, str], None] = {}

    def reset_attention(self) -> None:
        self.attention, self.channel_modes = self._defaults

    def set_channel_mode(self, channel: str, mode: ChannelMode) -> None:
        if self.channel_modes.get(channel) == "muted":
            self.recall.pop(channel, None)  # or recall would bring back what came meanwhile
        others = {name: kept for name, kept in self.channel_modes.items() if name != channel}
        self.channel_modes = others if mode == "normal" else others | {channel: mode}

    def treatment(self, mail: Mail) -> Treatment:
        route, wake = treatment(mail.arrival, self.attention, self.channel_modes.get(mail.channel, "normal"))
        if mail.recalled and route != "drop":
            return Treatment("pull", "never")
        if mail.arrival == "directed" and is_turn(mail.message):
            return Treatment("inject", "idle")  # a workflow's turn is a whole turn of the model's
        return Treatment(route, wake if mail.message.wake and not 0 < self.loop_limit <= mail.message.hops else "never")

    def looping(self) -> list[Mail]:
        """Returns the mail that would wake the model, but for loop control."""
        return [
            mail
            for mail in self.unread.values()
            if 0 < self.loop_limit <= mail.message.hops
            and mail.message.wake
            and treatment(mail.arrival, self.attention, self.channel_modes.get(mail.channel, "normal")).wake != "never"
        ]

    def add(self, mail: Mail) -> Mail | None:
        """Keeps an arrival. Returns the mail that it is, or repeats, or None if it will never be shown."""
        if mail.key in self._cleared:
            return None
        if mail.key in self.unread:
            return self.unread[mail.key]
        route = self.treatment(mail).route
        if route == "recall":
            self.leave_on_channel(mail)
        if route in ("recall", "drop"):
            return None
        self.unread[mail.key] = mail
        return mail

    def leave_on_channel(self, mail: Mail) -> None:
        self.recall.setdefault(mail.channel, mail.seq - 1)

    def discard(self, unwanted: Callable[[Mail], bool]) -> list[Mail]:
        """Removes and returns mail that is not to be shown after all."""
        return [self.unread.pop(mail.key) for mail in list(self.unread.values()) if not mail.leased and unwanted(mail)]

    def _waiting(self, *routes: str) -> list[Mail]:
        found = (mail for mail in self.unread.values() if not mail.leased and self.treatment(mail).route in routes)
        return sorted(found, key=lambda mail: (_ORDER[mail.arrival], mail.seq if mail.arrival == "chatter" else 0))

    def automatic(self) -> list[Mail]:
        """Returns what the connector must bring to the model unasked, leased or not."""
        return [mail for mail in self.unread.values() if self.treatment(mail).route == "inject"]

    def waking(self, *, busy: bool) -> list[Mail]:
        """Returns the unread mail that should wake the model now."""
        wakes = ("always",) if busy else ("always", "idle")
        return [m for m in self.unread.values() if not m.leased and not m.announced and self.treatment(m).wake in wakes]

    def pull(self, size: int, *, beyond: int = 0, only_deferred: bool = False) -> Page | None:
        """Makes the page that cotal_inbox shows. Chatter that was waiting when focus began counts as held back."""
        waiting = self._waiting("pull", "recall", *(() if only_deferred else ("inject",)))
        return paginate(waiting, size, heading="", more="Call cotal_inbox again.", beyond=beyond) if waiting else None

    def inject(self, size: int, *, beyond: int = 0, mid_turn: bool = False) -> Page | None:
        """Makes the page to show unasked. In the middle of a turn it has only mail which would have woken the model."""
        if not self.unread:
            return None
        urgent = self.waking(busy=True)
        pointed = tuple(mail for mail in urgent if self.treatment(mail).route == "pull")
        waiting = [mail for mail in self._waiting("inject") if not mid_turn or mail in urgent]
        if not waiting and not pointed:
            return None
        if kept := [mail for mail in waiting if mail.kept is not None]:
            if self.doubts_kept:
                return probe(waiting)
            return self._remind(kept, [mail for mail in waiting if mail.kept is None], size, beyond)
        pointer = f"\nHeld back by focus: {summary(pointed)}. Call cotal_inbox to read." if pointed else ""
        page = paginate(waiting, size - width(pointer), heading=HEADING, more=_FOLLOWS, beyond=beyond)
        return replace(page, text=page.text + pointer, announced=pointed)

    def _remind(self, kept: list[Mail], new: list[Mail], size: int, beyond: int) -> Page:
        """Makes a page that points to mail in the conversation, and shows new mail that may change what to do."""
        page = reminder(kept)
        if page.part or not new:
            return page
        rest = paginate(new, size - width(page.text) - 1, heading=HEADING, more=_FOLLOWS, beyond=beyond)
        return replace(rest, text=f"{page.text}\n{rest.text}", whole=page.whole + rest.whole)

    def keep(self, page: Page) -> None:
        """Notes that the conversation holds a page which the model has not answered."""
        for mail in page.whole:
            mail.kept = len(mail.body)
        if page.part:
            page.part[0].kept = page.part[1]

    def forget_kept(self) -> None:
        self.doubts_kept = False
        for mail in self.unread.values():
            mail.kept = None

    def lease(self, page: Page) -> None:
        for mail in page.mails:
            mail.leased = True

    def release(self, page: Page) -> None:
        for mail in page.mails:
            mail.leased = mail.nudged = False

    def confirm(self, page: Page) -> list[Mail]:
        """Notes that the model has a page. Returns the mail that has now been shown in full."""
        self.release(page)
        for mail in page.announced:
            mail.announced = True
        for mail in page.passed_over:
            mail.passed_over = True
        if page.part:
            page.part[0].offset = max(page.part[0].offset, page.part[1])
            page.part[0].kept = None
        return self.clear(page.whole)

    def clear(self, mails: Iterable[Mail]) -> list[Mail]:
        cleared = [mail for mail in mails if self.unread.pop(mail.key, None)]
        for mail in cleared:
            remember(self._cleared, mail.key, None, _REMEMBERED)
        return cleared

    def take(self) -> Mail | None:
        """Leases the next message whole, for a reader that is a program."""
        for mail in self._waiting("inject", "pull", "recall")[:1]:
            mail.leased = True
            return mail
        return None
