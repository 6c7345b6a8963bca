"""Counts how long agents have been answering one another with nothing else going on.

Each message carries the count as `hops`. A turn sends one more than the highest that it read, so the count follows a
conversation through any number of agents and channels. Work, or a word from a person, starts it again from zero.
"""

from collections.abc import Iterable

from cotal.inbox.mail import Mail
from cotal.wire.authority import speaks_for_user
from cotal.wire.messages import Message, bounded_hops
from cotal.wire.runs import is_run

_COLD_SECONDS = 600  # what a peer says this long after it last read mail is no answer to it
# What a host calls in order to reach our tools, or to do nothing.
_TALK = ("cotal", "toolsearch", "tool_search")


def is_work(tool: str) -> bool:
    """Returns whether a call is more than talk. `tool` is a host's line about it, which starts with the tool's name."""
    name = tool.partition(":")[0].partition(" ")[0].lower()
    return not any(word in name for word in _TALK) and tool.partition(": ")[2] not in ("cotal send", "cotal ask")


class LoopCounter:
    def __init__(self) -> None:
        self._hops = 0
        self._broken = False
        self._passed_on = False  # a message has carried the break, so it ends with this turn
        self._read_at = float("-inf")
        self._counted_early: set[Mail] = set()

    def read(self, mail: Mail, now: float) -> None:
        """Counts mail that the model has read. `now` is in seconds."""
        if mail in self._counted_early:
            self._counted_early.remove(mail)
        elif mail.arrival != "history" and not mail.recalled:
            self._read_at = now
            self.heard(mail.message)

    def next_hops(self, leased: Iterable[Mail], now: float) -> int:
        """Returns the count for the next message. Leased mail counts, as a host may vouch for it only afterwards."""
        for mail in leased:
            if mail not in self._counted_early:
                self.read(mail, now)
                self._counted_early.add(mail)
        return self.hops if now - self._read_at < _COLD_SECONDS else 0

    def heard(self, message: Message) -> None:
        if speaks_for_user(message.sender.id) or is_run(message.sender.name):  # a program bounds its own rounds
            self.break_off()
        self._hops = max(self._hops, message.hops + 1)

    def break_off(self) -> None:
        """Starts the count again, because something happened besides talk."""
        self._broken, self._passed_on = True, False

    @property
    def hops(self) -> int:
        return 0 if self._broken else bounded_hops(self._hops)

    def spoke(self) -> None:
        self._passed_on = True

    def turn_ended(self) -> None:
        self._counted_early.clear()
        self._hops = 0
        self._broken = self._broken and not self._passed_on
