"""Counts how long agents have been answering one another with nothing else going on.

Each message carries the count as `hops`. A turn sends one more than the highest that it read, so the count follows a
conversation through any number of agents and channels. Work, or a word from a person, starts it again from zero.
"""

from cotal.wire.messages import Message
from cotal.wire.names import is_operator
from cotal.wire.runs import is_run

_MOST = 1 << 30
# What a host calls in order to reach our tools, or to do nothing.
_TALK = ("cotal", "toolsearch", "tool_search")


def is_work(tool: str) -> bool:
    """`tool` is a host's line about a call, which starts with the tool's name."""
    name = tool.partition(":")[0].partition(" ")[0].lower()
    return not any(word in name for word in _TALK)


class Chain:
    def __init__(self) -> None:
        self._hops = 0
        self._broken = False
        self._passed_on = False  # a message has carried the break, so it ends with this turn

    def heard(self, message: Message) -> None:
        if is_operator(message.sender.id) or is_run(message.sender.name):  # a program bounds its own rounds
            self.break_off()
        self._hops = max(self._hops, message.hops + 1)

    def break_off(self) -> None:
        """Something happened besides talk."""
        self._broken, self._passed_on = True, False

    @property
    def hops(self) -> int:
        """For the next message."""
        return 0 if self._broken else min(self._hops, _MOST)

    def spoke(self) -> None:
        self._passed_on = True

    def turn_ended(self) -> None:
        self._hops = 0
        self._broken = self._broken and not self._passed_on
