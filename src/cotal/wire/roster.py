"""A roster row in words, the same for a model and for a person."""

from cotal.wire.directory import Member
from cotal.wire.durations import age
from cotal.wire.health import health
from cotal.wire.presence import LATE_SECONDS
from cotal.wire.text import one_line

_BACKLOG_SECONDS = 10  # unread mail that is younger than this is simply on its way
_SETTLED_SECONDS = 60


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
