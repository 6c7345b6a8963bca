"""Fills in what no hook reports, which is Esc and the answer to a dialog.

The plugin API reports both. Without it, they are read from a status file that Claude Code does not document.
"""

import asyncio
import time
from pathlib import Path

import msgspec

from cotal.agent.session import Session
from cotal.hosts.claude.conversation import ClaudeConversation
from cotal.hosts.claude.relay import RelayEvent
from cotal.hosts.claude.waking import Waker
from cotal.mesh.nursery import wait_for

_SETTLE_SECONDS = 0.4  # a status can be overtaken by the hooks of the next turn
_LAG_SECONDS = 5  # how far the file may run behind the hooks
_DOUBT_SECONDS = 10


class HostStatus(msgspec.Struct, frozen=True, rename="camel"):
    status: str
    status_updated_at: float = 0  # epoch milliseconds
    waiting_for: str = "a dialog"


class StatusWatcher:
    def __init__(self, file: Path, conversation: ClaudeConversation, session: Session, waker: Waker) -> None:
        self.changed = asyncio.Event()  # set it after each hook
        self._file = file
        self._conversation = conversation
        self._session = session
        self._waker = waker
        self._reported: HostStatus | None = None
        self._completed_at = 0.0

    def report(self, event: RelayEvent) -> None:
        """Takes an event of the plugin API. From the first status on, the file is left alone."""
        if event.event == "state":
            self._reported = HostStatus(event.status, time.time() * 1000, event.waiting_for)
        elif event.event == "complete" and not event.agent_id:
            self._completed_at = time.time()
        else:
            return
        self.changed.set()

    def open_dialog(self) -> str | None:
        """Returns what an idle session is showing that keeps a nudge waiting, such as the /model picker."""
        now = self._reported or self._read_file()
        return now.waiting_for if now and now.status == "waiting" else None

    async def run(self) -> None:
        """Follows the status while a turn or a dialog is open."""
        await self._poll_file()
        while True:
            await self.changed.wait()
            await self._settle()
            if self._reported and (self._is_open() or self._session.has_mail()):
                self._follow_report(self._reported)

    def _is_open(self) -> bool:
        return bool(self._conversation.turn or self._session.in_dialog)

    async def _settle(self) -> None:
        while self.changed.is_set():
            self.changed.clear()
            await wait_for(self.changed, _SETTLE_SECONDS)

    def _follow_report(self, now: HostStatus) -> None:
        heard_at = self._conversation.heard_at
        if now.status == "busy" and self._completed_at > heard_at and self._conversation.turn:
            self._conversation.came_to_rest()  # a background subagent keeps the status busy even after Esc
        elif now.status == "waiting" or now.status_updated_at >= max(heard_at, self._conversation.asked_at) * 1000:
            self._follow(now)

    def _read_file(self) -> HostStatus | None:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=HostStatus)
        except (OSError, msgspec.DecodeError):  # it may be caught half written
            return None

    async def _poll_file(self) -> None:
        conversation, session = self._conversation, self._session
        before: HostStatus | None = None
        doubted = 0.0
        while not self._reported:
            self.changed.clear()
            if not self._is_open():
                await self.changed.wait()
                continue
            await asyncio.sleep(_SETTLE_SECONDS)
            now, silent = self._read_file(), time.time() - conversation.heard_at
            settled, before = now == before and not self.changed.is_set(), now
            if now and settled and (now.status_updated_at >= conversation.heard_at * 1000 or silent > _LAG_SECONDS):
                self._follow(now)
            # A background subagent hides Esc from the file. A nudge finds out, and is harmless mid-turn.
            unsure = conversation.turn and (now is None or conversation.has_subagents) and not session.in_dialog
            if unsure and silent > _DOUBT_SECONDS and doubted != conversation.heard_at and self._has_urgent_mail():
                doubted = conversation.heard_at
                await self._waker.wake()

    def _has_urgent_mail(self) -> bool:
        return not self._session.paused and self._session.has_mail(mid_turn=True)

    def _follow(self, now: HostStatus) -> None:
        if now.status == "waiting":
            if not self._session.in_dialog:
                self._session.blocked(now.waiting_for)
        elif now.status != "busy":
            self._conversation.came_to_rest()
        elif self._session.in_dialog:
            self._session.unblocked()
