"""What a peer's presence says about whether mail will reach its model."""

from typing import Literal, NamedTuple

from cotal.wire.directory import Member
from cotal.wire.names import OPERATOR_ID
from cotal.wire.text import one_line

State = Literal["alive", "progressing", "stalled", "blocked", "failed", "held", "paused", "offline"]

TURN_FAILED = "turn failed"


class Health(NamedTuple):
    state: State
    since: int | None  # epoch milliseconds: when it began or, in a turn, the last sign of progress
    cause: str | None = None  # set when mail will not be read as things stand


def health(row: Member) -> Health:
    presence = row.presence
    if presence is None or row.status == "offline":
        away = "not reading mail now" if row.entry.id == OPERATOR_ID else "offline"
        return Health("offline", presence.ts if presence else None, away)
    if row.status == "waiting":
        what = f": {one_line(presence.activity)}" if presence.activity else ""
        return Health("blocked", presence.status_since, f"blocked on approval or input{what}")
    if row.entry.paused_at:
        return Health("paused", row.entry.paused_at, "paused by the operator")
    if row.status == "working":
        if presence.active_at is None:  # its own word, with no host to report progress
            return Health("alive", presence.status_since)
        # Progress is only published with a heartbeat, so silence is judged as of the last one.
        if presence.stalls_after and presence.ts - presence.active_at > presence.stalls_after:
            return Health("stalled", presence.active_at, "stalled in a turn")
        return Health("progressing", presence.active_at)
    if presence.fault:
        return Health("failed", presence.fault_since, one_line(presence.fault))
    if presence.held_since:
        return Health("held", presence.held_since, "wakes held by loop control")
    return Health("alive", presence.status_since)
