"""What a peer's presence says about whether mail will reach its model, and that in words for a roster."""

from typing import Literal, NamedTuple

from cotal.wire.directory import Member
from cotal.wire.durations import age
from cotal.wire.names import OPERATOR_ID
from cotal.wire.presence import LATE_SECONDS, UNTESTED, Presence
from cotal.wire.text import one_line

State = Literal["alive", "progressing", "stalled", "blocked", "failed", "held", "paused", "offline"]

TURN_FAILED = "turn failed"
_BACKLOG_SECONDS = 10  # unread mail that is younger than this is simply on its way
_SETTLED_SECONDS = 60


class Health(NamedTuple):
    state: State
    since: int | None  # epoch milliseconds: when it began or, in a turn, the last sign of progress
    cause: str | None = None  # set when mail will not be read as things stand


def is_stalled(presence: Presence) -> bool:
    """Tells whether a turn has gone silent. Progress comes only with a heartbeat, so this is as of the last one."""
    if presence.status != "working" or presence.active_at is None or not presence.stalls_after:
        return False
    return presence.ts - presence.active_at > presence.stalls_after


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
        if is_stalled(presence):
            causes = ("stalled in a turn", presence.fault or presence.card.meta.get(UNTESTED))
            return Health("stalled", presence.active_at, one_line("; ".join(filter(None, causes))))
        return Health("progressing", presence.active_at)
    if presence.fault:
        return Health("failed", presence.fault_since, one_line(presence.fault))
    if presence.held_since:
        return Health("held", presence.held_since, "wakes held by loop control")
    return Health("alive", presence.status_since)


def role_health(holders: list[Member]) -> Health:
    """Gives the health of a role's healthiest holder."""
    healths = {holder.entry.name: health(holder) for holder in holders}
    if healthy := [found for found in healths.values() if found.cause is None]:
        return max(healthy, key=lambda found: (found.state == "progressing", found.since or 0))
    for name, found in healths.items():
        if found.state != "offline":
            return Health(found.state, found.since, f"no holder can take it; {name}: {found.cause}")
    return Health("offline", None, "every holder is offline" if holders else "nobody has that role")


def remarks(row: Member, now: int) -> list[str]:
    """Lists what a sender should know beyond the status."""
    presence = row.presence
    if presence is None:
        return []
    tags = [one_line(f"tags {', '.join(row.entry.tags)}")] if row.entry.tags else []
    silent = (now - presence.ts) / 1000
    if row.status == "offline":
        return [f"last seen {age(silent)} ago", *(["paused"] if row.entry.paused_at else []), *tags]
    waited = (now - presence.unread_since) / 1000 if presence.unread_since else 0
    modes = presence.channel_modes.items()
    said = [
        presence.activity and ("blocked on " if row.status == "waiting" else "") + presence.activity,
        presence.fault,
        f"branch {branch}" if (branch := presence.card.meta.get("branch")) else None,
        _lasting(row, now),
        f"{presence.unread:,} unread for {age(waited)}" if waited > _BACKLOG_SECONDS else None,
        f"last seen {age(silent)} ago" if silent > LATE_SECONDS else None,
        f"attention {presence.attention}" if presence.attention != "open" else None,
        ", ".join(f"{mode} #{channel}" for channel, mode in modes),
    ]
    return [one_line(remark) for remark in said if remark] + tags


def _lasting(row: Member, now: int) -> str | None:
    """Says how long a peer has been in its state, unless that state is healthy and has only just begun."""
    state, since, cause = health(row)
    seconds = (now - (since or now)) / 1000
    match state:
        case "stalled":
            return f"stalled: no progress for {age(seconds)}"
        case "held" | "paused":
            return f"{cause} for {age(seconds)}"
        case "blocked" | "failed":
            return f"for {age(seconds)}"
        case "progressing":
            return f"last progress {age(seconds)} ago" if seconds > LATE_SECONDS else None
        case _:
            return f"for {age(seconds)}" if seconds > _SETTLED_SECONDS else None


def roster_line(row: Member, now: int, *, you: bool = False) -> str:
    about = ", ".join(filter(None, (row.entry.role, "you" if you else None)))
    return f"{one_line(row.entry.name)}{f' ({about})' if about else ''}: {'; '.join([row.status, *remarks(row, now)])}"
