"""The commands that every connector serves about itself. The instance is the agent's id."""

from cotal.wire.commands import Command, Contract, Nothing


class Membership(Contract, frozen=True):
    channel: str
    joined: bool


class Withdrawal(Contract, frozen=True):
    message: str  # the id of a run's turn or ask


class Woken(Contract, frozen=True):
    released: int  # messages whose wakes loop control had held
    unread: int
    continued: bool = False  # a turn that had failed


class DialogDetails(Contract, frozen=True):
    details: str = ""  # such as "Bash: git push"; empty when the host waits for nobody


PING = Command("agent", "ping", Nothing, Nothing, "control", "read", timeout=2)
SET_MEMBERSHIP = Command("agent", "set-membership", Membership, Nothing, "control")
WITHDRAW = Command("agent", "withdraw", Withdrawal, Nothing, "control", timeout=5)
CHECK_BRAKE = Command("agent", "check-brake", Nothing, Nothing, "control", timeout=2)
WAKE = Command("agent", "wake", Nothing, Woken, "control", timeout=5)
# Presence names only the tool. The connector gives the arguments to those who may read its transcript.
DIALOG = Command("agent", "dialog", Nothing, DialogDetails, "anyone", "read", timeout=1)
