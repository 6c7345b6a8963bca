"""Fills in what no hook reports, which is Esc and the answer to a dialog, from Claude Code's own status file."""

import asyncio
import time
from pathlib import Path

import msgspec

from cotal.agent.session import Session
from cotal.hosts.claude.conversation import ClaudeConversation
from cotal.hosts.claude.waking import Waker

_LOOK_SECONDS = 0.4
_LAG_SECONDS = 5  # how far the file may run behind the hooks
_DOUBT_SECONDS = 10


class StatusFile(msgspec.Struct, frozen=True, rename="camel"):
    status: str
    status_updated_at: float = 0  # epoch milliseconds
    waiting_for: str = "a dialog"


def _read(file: Path) -> StatusFile | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=StatusFile)
    except (OSError, msgspec.DecodeError):  # it is not documented, and may be caught half written
        return None


def open_dialog(file: Path) -> str | None:
    """Returns what an idle session is showing that keeps a nudge waiting, such as the /model picker."""
    status = _read(file)
    return status.waiting_for if status and status.status == "waiting" else None


async def watch(
    file: Path, conversation: ClaudeConversation, session: Session, waker: Waker, hooked: asyncio.Event
) -> None:
    """Follows the status file, but only while a turn or a dialog is open. Set `hooked` after each hook."""
    before: StatusFile | None = None
    doubted = 0.0
    while True:
        while not (conversation.turn or session.in_dialog):
            hooked.clear()
            await hooked.wait()
        hooked.clear()
        await asyncio.sleep(_LOOK_SECONDS)
        now, silent = _read(file), time.time() - conversation.heard_at
        settled, before = now == before and not hooked.is_set(), now
        if now and settled and (now.status_updated_at >= conversation.heard_at * 1000 or silent > _LAG_SECONDS):
            _follow(now, conversation, session)
        # A background subagent keeps the status busy even after Esc. A nudge finds out, and is harmless mid-turn.
        unsure = conversation.turn and (now is None or conversation.has_subagents) and not session.in_dialog
        if unsure and silent > _DOUBT_SECONDS and doubted != conversation.heard_at and _has_urgent_mail(session):
            doubted = conversation.heard_at
            await waker.wake()


def _has_urgent_mail(session: Session) -> bool:
    return not session.paused and session.has_mail(mid_turn=True)


def _follow(status: StatusFile, conversation: ClaudeConversation, session: Session) -> None:
    if status.status == "waiting":
        if not session.in_dialog:
            session.blocked(status.waiting_for)
    elif status.status != "busy":
        conversation.came_to_rest()
    elif session.in_dialog:
        session.unblocked()
