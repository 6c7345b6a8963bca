"""The life of one managed agent, from its launch until nothing of it is left.

Each step is written down before it is taken and can be repeated, so a manager may be killed at any point.
"""

import asyncio
import contextlib
import shlex
from collections.abc import Callable

from msgspec.structs import replace

from cotal.hosts import spawning
from cotal.manager.records import Record, Records
from cotal.manager.terminals.client import HeldTerminal
from cotal.manager.terminals.protocol import Snapshot
from cotal.manager.terminals.screen import screen_text
from cotal.mesh.client import Client
from cotal.mesh.feed import subject_stirrings
from cotal.mesh.outbox import Outbox
from cotal.mesh.tasks import Tasks, log, wait_for
from cotal.wire import registry
from cotal.wire.errors import CotalError
from cotal.wire.manager import Agent, State
from cotal.wire.presence import Presence
from cotal.workspace import worktrees

_RETRY_SECONDS = 2


class Managed:
    def __init__(self, record: Record, client: Client, records: Records, terminal: HeldTerminal) -> None:
        self.record = record
        self.terminal = terminal
        self.settled = asyncio.Event()  # it has joined, or ended
        self.ended = asyncio.Event()
        self.overdue = False  # whoever started it has stopped waiting for it to join
        self.last: Snapshot | None = None  # None after the end if its terminal was lost
        self._client = client
        self._records = records
        self._entry = record.admitted.entry
        if record.agent.state != "starting":
            self.settled.set()
        if record.agent.state == "stopped":
            self.ended.set()

    @property
    def agent(self) -> Agent:
        return self.record.agent

    @property
    def live(self) -> bool:
        return self.agent.state in ("starting", "running")

    async def run(self, on_gone: Callable[["Managed"], None]) -> None:
        """Watch the agent to its end. One that had joined and did not mean to end is kept as stopped."""
        async with Tasks() as tasks:
            if self.agent.state == "starting":
                tasks.start(self._watch_join())
            with contextlib.suppress(CotalError):  # the holder is gone
                if self.agent.state == "stopping":
                    await self.terminal.stop(graceful=True)
                self.last = await self.terminal.wait()
        crashed = self.agent.state == "running" and not (self.last and self.last.exit == 0)
        failed_to_start = self.agent.state == "starting"
        self._keeping(self.record.keep or crashed)
        if not crashed:
            self._become("stopping")
        if self.last is None:
            await asyncio.to_thread(self.record.sweep)
        spawning.discard(self.record.admitted)
        if failed_to_start:
            await asyncio.to_thread(worktrees.take_back, self.record.admitted.worktree)
        while not await self._release():
            await asyncio.sleep(_RETRY_SECONDS)
        if self.record.keep:
            self._become("stopped", pid=None)
        else:
            self._records.remove(self.record)
            on_gone(self)
        with contextlib.suppress(CotalError):
            await self.terminal.forget()
        self.ended.set()
        self.settled.set()
        if crashed and self.last:
            await self._tell_parent()

    async def stop(self, *, graceful: bool, keep: bool = False) -> None:
        """Revoke its credential, then end its processes. With `keep`, it stays on record as stopped."""
        if self.live:
            self._keeping(self.record.keep or (keep and self.agent.state == "running"))
            self._become("stopping")
            await self._release()  # `run` tries again if the registry is away
        with contextlib.suppress(CotalError):  # it has ended already
            await self.terminal.stop(graceful)

    async def discard(self) -> None:
        """Give up a stopped agent for good."""
        await spawning.dismiss(self._client, self.record.admitted)
        self._records.remove(self.record)

    def started(self, pid: int) -> None:
        self.record = replace(self.record, agent=replace(self.agent, pid=pid))

    async def screen(self) -> str:
        snapshot = self.last or await self.terminal.snapshot()
        return await asyncio.to_thread(screen_text, snapshot)

    async def exit_report(self, when: str = "", *, advice: str = "", with_output: bool = True) -> str:
        if self.last is None:
            return f"{self.agent.name} lost its terminal{when}."
        status = self.last.exit or 0
        how = f"on signal {-status}" if status < 0 else f"with status {status}"
        output = await self.screen() if with_output else ""
        return f"{self.agent.name} exited{when} {how}.{advice}" + (f" Its last output:\n{output}" if output else "")

    def heard(self, presence: Presence) -> None:
        """Only a change of conversation is worth a write of its own."""
        before, self.record = self.record.seen, replace(self.record, seen=presence)
        known = (before.conversation, before.blank) if before else (None, False)
        if known != (presence.conversation, presence.blank):
            self._become(self.agent.state)

    async def presence(self) -> Presence | None:
        """The last word of this launch, and not of an earlier one under the same id."""
        words = (await self._client.directory.presence(self.agent.id), self.record.seen)
        return next((word for word in words if word and word.ts >= self._entry.enrolled_at), None)

    def tokens(self, presence: Presence | None) -> int | None:
        """The record counts its earlier launches."""
        return (self.agent.tokens or 0) + ((presence and presence.tokens) or 0) or None

    def _keeping(self, keep: bool) -> None:
        self.record = replace(self.record, keep=keep)

    def _become(self, state: State, **changes: object) -> None:
        self.record = replace(self.record, agent=replace(self.agent, state=state, **changes))
        try:
            self._records.save(self.record)
        except CotalError as error:  # a full disk must not keep an agent from being stopped
            log.error("%s", error)

    async def _watch_join(self) -> None:
        link = self._client.link
        async with subject_stirrings(link, [link.subjects.presence(self.agent.id)]) as spoke:
            while not await self._is_present():
                await wait_for(spoke, _RETRY_SECONDS)  # the last look may have failed
                spoke.clear()
        if self.agent.state == "starting":
            self._keeping(False)  # until now, so that a resume that fails can be tried again
            self._become("running")
            self.settled.set()

    async def _is_present(self) -> bool:
        try:
            presence = await self._client.directory.presence(self.agent.id)
        except CotalError:
            return False
        return presence is not None and presence.status != "offline" and presence.ts >= self._entry.enrolled_at

    async def _release(self) -> bool:
        """A lasting name keeps its mail without being held, and is free for that persona's next launch."""
        resumable = self.record.keep and not self._entry.lasting
        release = registry.Release(id=self._entry.id, key=self._entry.key, resumable=resumable)
        try:
            await self._client.call(registry.RELEASE, release)
        except CotalError as error:
            log.warning("Could not release %s: %s", self.agent.name, error)
            return error.code in ("permission-denied", "not-found")
        return True

    async def _tell_parent(self) -> None:
        directory = self._client.directory
        try:
            parent = await directory.addressee(self.agent.parent)
            # Once an agent has joined, its screen may show other peers' private mail.
            owner = parent.rights.is_owner
            advice = f" `cotal resume {shlex.quote(self.agent.name)}` brings it back." if owner else ""
            report = await self.exit_report(advice=advice, with_output=owner)
            await Outbox(self._client, await directory.me()).dm(parent, report)
        except CotalError as error:
            log.info("Nobody was told that %s exited: %s", self.agent.name, error)
