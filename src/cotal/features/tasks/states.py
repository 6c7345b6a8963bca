"""A task's stages, what each event does to them, and the record that the broker keeps of a task.

Nothing here knows of NATS, a clock or any wording. `board.py` raises the events, and acts on the new stages.
"""

from typing import Literal

from msgspec import Struct

from cotal.features.tasks.contract import TaskState
from cotal.wire.messages import Work

# waiting: for the tasks that it comes after.     ready: for its worker to be free, or to be given one.
# sent: its message is queued, and unread.        active: its worker has read it.
# replied: its worker answered before doing any work, so the end of the turn decides whether that was the result.
# delegated: its worker waits for a third peer.   blocked: it needs its requester.
# answered: done by a plain DM, which a follow-up can show to have been no result.
Stage = Literal[
    "waiting", "ready", "sent", "active", "replied", "delegated", "blocked", "answered", "done", "cancelled"
]
Event = Literal[
    "release",  # all that it comes after is done
    "send",
    "show",
    "early_reply",
    "reply",
    "delegate",
    "block",  # its worker asked a question or stopped, or nobody is left to do it
    "resume",
    "lose",  # its worker has gone, and another attempt is to follow
    "reassign",
    "finish",
    "cancel",
]

_OPEN: dict[Event, Stage] = {"reassign": "waiting", "finish": "done", "cancel": "cancelled", "block": "blocked"}
_IN_HAND: dict[Event, Stage] = _OPEN | {"early_reply": "replied", "reply": "answered", "lose": "ready"}

# An event that a row leaves out changes nothing.
TRANSITIONS: dict[Stage, dict[Event, Stage]] = {
    "waiting": _OPEN | {"release": "ready"},
    "ready": _OPEN | {"send": "sent"},
    "sent": _IN_HAND | {"show": "active"},
    "active": _IN_HAND | {"delegate": "delegated"},
    "replied": _IN_HAND | {"resume": "active"},
    "delegated": _IN_HAND | {"resume": "active"},
    "blocked": _IN_HAND | {"resume": "active"},
    "answered": {"resume": "active", "finish": "done"},
    "done": {},
    "cancelled": {},
}

STATES: dict[Stage, TaskState] = {
    "waiting": "waiting",
    "ready": "ready",
    "sent": "ready",
    "active": "active",
    "replied": "active",
    "delegated": "active",
    "blocked": "blocked",
    "answered": "done",
    "done": "done",
    "cancelled": "cancelled",
}


class Letter(Struct, frozen=True, omit_defaults=True):
    """Mail that a task owes. It is stored with the task until it has been sent, so a crash loses none."""

    # request: the task itself.   withdrawal: takes the request with this id back.   reply: its worker's words.
    # notice: tells its requester why no result is coming.   aside: anything else that Cotal has to say.
    kind: Literal["request", "withdrawal", "reply", "notice", "aside"]
    id: str
    sender: str
    to: str  # an id or @role
    text: str = ""
    wake: bool = True
    final: bool = True  # False for a reply that leaves the task open


class Origin(Struct, frozen=True, omit_defaults=True):
    """The message that a task was made from."""

    id: str
    to: str
    context: str | None = None
    expires: int | None = None


class TaskRecord(Struct, omit_defaults=True, kw_only=True, eq=False):
    """A task as it is stored. Fields may be added, with defaults; none may change its meaning."""

    number: int
    requester: str
    text: str
    created: int
    since: int  # when it reached its stage
    stage: Stage = "waiting"
    target: str | None = None  # an id or @role
    after: tuple[int, ...] = ()
    priority: int = 0
    batch: bool = False
    key: str | None = None
    added_by: str | None = None  # a manager that added it in the requester's name
    hops: int = 0
    origin: Origin | None = None  # None if it was added to the board
    prompt: bool = False  # its worker was launched with it
    # The present attempt
    attempt: int = 0
    message: str | None = None  # the id of the request that brings it
    began: int = 0
    worker: str | None = None
    waits_on: str | None = None  # the third peer
    reopenings: int = 0  # in a row, from `blocked`, without a word from its requester
    last_reply: str | None = None  # an id
    progress: str | None = None  # the worker's last words to the requester
    cause: str | None = None  # why it is blocked or cancelled
    result: str | None = None
    private: bool = False  # `result` holds closing words, which are part of a transcript
    work: Work | None = None
    earlier: tuple[str, ...] = ()  # what is known of the attempts before
    # Who has been told what, in this stage
    answer: tuple[str, str] | None = None  # the sender and id of the DM that ends an ask's wait
    trouble: str | None = None
    told_at: int | None = None
    escalated: bool = False
    letters: tuple[Letter, ...] = ()
    written: int = 0  # letters so far
    # The last message and receipt that it has taken in, so that reading them again after a crash changes nothing
    mail_seq: int = 0
    mark_seq: int = 0

    @property
    def id(self) -> str:
        return f"T{self.number}"

    @property
    def state(self) -> TaskState:
        return STATES[self.stage]

    @property
    def is_open(self) -> bool:
        return self.state not in ("done", "cancelled")

    @property
    def role(self) -> str | None:
        return self.target[1:] if self.target and self.target.startswith("@") else None

    @property
    def request(self) -> str:
        """The id by which its requester knows it in mail."""
        return self.origin.id if self.origin else self.id
