"""The commands that every connector serves about itself. The instance is the agent's id."""

from msgspec import field

from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.messages import Draft, Message, Sent, new_id


class MembershipChange(Contract, frozen=True):
    channel: str
    joined: bool


class Withdrawal(Contract, frozen=True):
    message: str  # the id of a run's turn or ask, or of a task's request
    sender: str | None = None  # that task's requester


class Woken(Contract, frozen=True):
    released: int  # messages whose wakes loop control had held
    unread: int
    continued: bool = False  # a turn that had failed


class DialogDetails(Contract, frozen=True):
    details: str = ""  # such as "Bash: git push"; empty when the host waits for nobody


class Question(Contract, frozen=True):
    to: str  # a name, an id or @role
    text: str
    seconds: float  # how long to wait
    id: str = field(default_factory=new_id)


class Answered(Contract, frozen=True):
    question: str


SEND = Command("agent", "send", Draft, Sent, "self", timeout=30)
ASK = Command("agent", "ask", Question, Message, "self", timeout=30)  # it gives the answer, or why none is coming
COLLECT = Command("agent", "collect", Answered, Nothing, "self")  # marks what ASK gave as read
PING = Command("agent", "ping", Nothing, Nothing, "control", "read", timeout=2)
SET_MEMBERSHIP = Command("agent", "set-membership", MembershipChange, Nothing, "control")
WITHDRAW = Command("agent", "withdraw", Withdrawal, Nothing, "control", timeout=5)
CHECK_PAUSE = Command("agent", "check-brake", Nothing, Nothing, "control", timeout=2)
WAKE = Command("agent", "wake", Nothing, Woken, "control", timeout=5)
# Presence names only the tool. The connector gives the arguments to those who may read its transcript.
DIALOG = Command("agent", "dialog", Nothing, DialogDetails, "anyone", "read", timeout=1)
