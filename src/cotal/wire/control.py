"""The commands that every connector serves about itself. The instance is the agent's id."""

from cotal.wire.commands import Command, Contract, Nothing


class Takeover(Contract, frozen=True):
    session: str


PING = Command("agent", "ping", Nothing, Nothing, "control", "read", timeout=2)
STEP_ASIDE = Command("agent", "step-aside", Takeover, Nothing, "peer", timeout=2)
