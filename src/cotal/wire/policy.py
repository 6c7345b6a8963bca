"""How patient a space is. `cotal up` copies it from config.json to the directory, where every peer reads it."""

from msgspec import Struct

from cotal.wire.commands import Command, Nothing
from cotal.wire.durations import parse_duration
from cotal.wire.errors import CotalError


class Policy(Struct, frozen=True, omit_defaults=True, rename="camel"):
    stuck_after: str = "60s"  # directed mail that has been unread for this long is reported to its sender
    stalled_after: str = "10m"  # a turn with no sign of progress for this long is stalled
    loop_limit: int = 40  # turns in a row of nothing but agents' talk; 0 for no limit

    def __post_init__(self) -> None:
        if not (self.stuck_ms and self.stalled_ms):
            raise CotalError("stuckAfter and stalledAfter must be longer than zero, such as 60s.")
        if self.loop_limit < 0:
            raise CotalError("loopLimit counts turns: use a number from 1 up, or 0 for no limit.")

    @property
    def stuck_ms(self) -> int:
        return int(parse_duration(self.stuck_after) * 1000)

    @property
    def stalled_ms(self) -> int:
        return int(parse_duration(self.stalled_after) * 1000)


SET_POLICY = Command("registry", "set-policy", Policy, Nothing, "admin")
