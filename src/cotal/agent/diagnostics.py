"""What a connector can say of its own link and mail, without asking the mesh."""

from datetime import UTC, datetime
from typing import Literal

from cotal.agent.peer import Peer

ConnectionState = Literal["ready", "stalled", "degraded", "connecting", "disconnected", "stopped"]

STALLED_SECONDS = 600


def connection_state(peer: Peer) -> ConnectionState:
    if peer.stopped.is_set():
        return "stopped"
    if peer.joined is None:
        return "connecting" if peer.linked else "disconnected"
    if not peer.client_if_up:
        return "degraded"
    return "stalled" if (peer.state.stuck_seconds() or 0) > STALLED_SECONDS else "ready"


def connection_facts(peer: Peer) -> dict[str, object]:
    """Returns the facts that `cotal_connection_status` shows."""
    state, issue = connection_state(peer), peer.current_issue
    automatic, stuck = peer.inbox.automatic(), peer.state.stuck_seconds()
    facts = {
        "state": state,
        "bound": peer.joined is not None,
        "transportConnected": state in ("ready", "stalled", "connecting"),
        "bufferedCount": len(peer.inbox.unread),
        "lastDrainedAt": _timestamp(peer.state.drained_at),
        "automaticCount": len(automatic),
        "oldestAutomaticAt": _timestamp(min((mail.received for mail in automatic), default=None)),
        "secondsWithoutProgress": None if stuck is None else round(stuck),
        "rejectedMessages": peer.joined.mailbox.rejected if peer.joined else None,
        "lastConnectionIssue" if state == "stopped" else "connectionIssue": issue and str(issue),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def _timestamp(ms: int | None) -> str | None:
    return None if ms is None else datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="seconds")
