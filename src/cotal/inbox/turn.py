"""The phases of a host's turn, and what each event does to them. It knows nothing of mail."""

from typing import Literal

from cotal.wire.presence import Status

# unreported: the host has told us nothing of its turns, and may never.
# blocked: a turn waits for a person.   dialog: the host waits for a person with no turn going on.
# paused: a turn waits between two tools for the operator to end a pause.
Phase = Literal["unreported", "idle", "working", "blocked", "dialog", "paused"]
TurnEvent = Literal["start", "progress", "block", "pause", "resume", "end"]

# An event that a row leaves out changes nothing.
TRANSITIONS: dict[Phase, dict[TurnEvent, Phase]] = {
    "unreported": {"start": "working", "progress": "working", "block": "dialog", "end": "idle"},
    "idle": {"start": "working", "progress": "working", "block": "dialog", "end": "idle"},
    "working": {"start": "working", "block": "blocked", "pause": "paused", "end": "idle"},
    "blocked": {"start": "working", "progress": "working", "block": "blocked", "pause": "paused", "end": "idle"},
    "dialog": {"start": "working", "progress": "working", "block": "dialog", "end": "idle"},
    "paused": {"start": "working", "block": "blocked", "resume": "working", "end": "idle"},
}

_STATUS: dict[Phase, Status] = {
    "unreported": "idle",
    "idle": "idle",
    "working": "working",
    "blocked": "waiting",
    "dialog": "waiting",
    "paused": "idle",
}


class HostTurn:
    """What the host is doing now."""

    def __init__(self) -> None:
        self.phase: Phase = "unreported"
        self.declared: Status | None = None  # the agent's own word, which stands until the host's next transition
        self.requested = False  # the next turn will be one that a wake asked for
        self.halted = False  # this turn is ending because of a pause
        self.closing_words = ""  # what the model said last

    def said(self, text: str) -> None:
        self.closing_words = text.encode(errors="replace").decode()  # a lone surrogate could not be sent

    def advance(self, event: TurnEvent) -> bool:
        """Applies an event, and returns whether it changed anything."""
        phase = TRANSITIONS[self.phase].get(event)
        if phase is None and self.declared != "waiting":
            return False
        self.phase, self.declared = phase or self.phase, None
        return True

    @property
    def status(self) -> Status:
        return self.declared or _STATUS[self.phase]

    @property
    def running(self) -> bool:
        return self.phase in ("working", "blocked", "paused")

    @property
    def busy(self) -> bool:
        """Whether the host is occupied. Where it reports no turns, the agent's own word decides."""
        return self.declared == "working" if self.phase == "unreported" else self.phase != "idle"
