"""The life of one managed agent, from its launch until nothing of it is left.

Each step is written down before it is taken and can be repeated, so a manager may be killed at any point.
"""

import asyncio
import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from cotal.manager.records import AgentRecord, Records
from cotal.manager.terminals.client import HeldTerminal
from cotal.manager.terminals.protocol import Snapshot
from cotal.manager.terminals.screen import screen_text
from cotal.mesh.client import Client
from cotal.mesh.feed import subject_stirrings
from cotal.mesh.outbox import Outbox
from cotal.mesh.tasks import Tasks, log, wait_for
from cotal.system.quoting import shell_quote
from cotal.wire import registry
from cotal.wire.authority import is_owner
from cotal.wire.errors import CotalError
from cotal.wire.manager import Agent, State
from cotal.wire.names import OPERATOR_ID
from cotal.wire.presence import Presence
from cotal.workspace import worktrees

_RETRY_SECONDS = 2


class Managed:
    def __init__(self, record: AgentRecord, client: Client, records: Records, terminal: HeldTerminal) -> None:
        self.record = record
        self.terminal = terminal
        self.pid: int | None = None
        self.settled = asyncio.Event()  # it has joined, or ended
        self.ended = asyncio.Event()
        self.overdue = False  # whoever started it has stopped waiting for it to join
        self.last: Snapshot | None = None  # None after the end if its terminal was lost
        self._client = client
        self._records = records
        if record.state != "starting":
            self.settled.set()
        if record.state == "stopped":
            self.ended.set()

    @property
    def agent(self) -> Agent:
        """Describes it for callers, as far as its record goes."""
        record, tree = self.record, self.record.worktree
        return Agent(
            id=record.id,
            name=record.name,
            manager=self._client.link.id,
            persona=record.persona,
            parent=record.parent,
            agent=record.host,
            runtime=record.runtime,
            cwd=record.cwd,
            state=record.state,
            started_at=record.enrolled_at,
            pid=None if record.state == "stopped" else self.pid,
            role=record.role,
            model=record.model,
            variant=record.variant,
            key=record.request_key,
            status="offline",
            worktree=tree.name if tree else None,
            branch=tree.branch if tree else None,
            tokens=record.earlier_tokens + record.tokens or None,
            withheld=record.withheld,
            in_run=record.in_run,
        )

    @property
    def live(self) -> bool:
        return self.record.state in ("starting", "running")

    async def run(self, on_gone: Callable[["Managed"], None]) -> None:
        """Watch the agent to its end. One that had joined and did not mean to end is kept as stopped."""
        found_gone = self.pid is None  # as after a reboot, which is no news to anybody
        async with Tasks() as tasks:
            if self.record.state == "starting":
                tasks.start(self._watch_join())
            with contextlib.suppress(CotalError):  # the holder is gone
                if self.record.state == "stopping":
                    await self.terminal.stop(graceful=True)
                self.last = await self.terminal.wait()
        crashed = self.record.state == "running" and not (self.last and self.last.exit == 0)
        failed_to_start = self.record.state == "starting"
        self._keeping(self.record.keep or crashed)
        if not crashed:
            self._become("stopping")
        if self.last is None:
            await asyncio.to_thread(self.record.sweep)
        self.record.delete_folder()
        if failed_to_start:
            await asyncio.to_thread(worktrees.take_back, self.record.worktree)
        while not await self._release():
            await asyncio.sleep(_RETRY_SECONDS)
        if self.record.keep:
            self._become("stopped")
        else:
            self._records.remove(self.record)
            on_gone(self)
        with contextlib.suppress(CotalError):
            await self.terminal.forget()
        self.ended.set()
        self.settled.set()
        if crashed and not found_gone:
            await self._tell_parent()

    async def stop(self, *, graceful: bool, keep: bool = False) -> None:
        """Revoke its credential, then end its processes. With `keep`, it stays on record as stopped."""
        if self.live:
            self._keeping(self.record.keep or (keep and self.record.state == "running"))
            self._become("stopping")
            await self._release()  # `run` tries again if the registry is away
        with contextlib.suppress(CotalError):  # it has ended already
            await self.terminal.stop(graceful)

    async def discard(self) -> None:
        """Give up a stopped agent for good."""
        await self._client.call(registry.RELEASE, registry.Release(id=self.record.id, key=self.record.public_key))
        self._records.remove(self.record)

    async def screen(self) -> str:
        snapshot = self.last or await self.terminal.snapshot()
        return await asyncio.to_thread(screen_text, snapshot)

    async def exit_report(self, when: str = "", *, advice: str = "", with_output: bool = True) -> str:
        if self.last is None:
            return f"{self.record.name} lost its terminal{when}.{advice}"
        status = self.last.exit or 0
        how = f"on signal {-status}" if status < 0 else f"with status {status}"
        output = await self.screen() if with_output else ""
        return f"{self.record.name} exited{when} {how}.{advice}" + (f" Its last output:\n{output}" if output else "")

    def heard(self, presence: Presence) -> None:
        """Notes the agent's presence. Only a change of conversation is worth a write of its own."""
        if presence.ts < self.record.enrolled_at:
            return
        changed = (self.record.conversation, self.record.blank) != (presence.conversation, presence.blank)
        self.record = replace(
            self.record,
            conversation=presence.conversation,
            blank=presence.blank,
            unfinished=presence.unfinished,
            tokens=presence.tokens or 0,
        )
        if changed and self.live:
            self._become(self.record.state)

    async def presence(self) -> Presence | None:
        """Fetches and notes the last presence of this launch, and not of an earlier one under the same id."""
        presence = await self._client.directory.presence(self.record.id)
        if presence is None or presence.ts < self.record.enrolled_at:
            return None
        self.heard(presence)
        return presence

    def tokens(self, _: Presence | None) -> int | None:
        return self.agent.tokens

    def _keeping(self, keep: bool) -> None:
        self.record = replace(self.record, keep=keep)

    def _become(self, state: State) -> None:
        self.record = replace(self.record, state=state)
        try:
            self._records.save(self.record)
        except CotalError as error:  # a full disk must not keep an agent from being stopped
            log.error("%s", error)

    async def _watch_join(self) -> None:
        link = self._client.link
        async with subject_stirrings(link, [link.subjects.presence(self.record.id)]) as spoke:
            while not await self._is_present():
                await wait_for(spoke, _RETRY_SECONDS)  # the last look may have failed
                spoke.clear()
        if self.record.state == "starting":
            self._keeping(False)  # until now, so that a resume that fails can be tried again
            self._become("running")
            self.settled.set()

    async def _is_present(self) -> bool:
        try:
            presence = await self._client.directory.presence(self.record.id)
        except CotalError:
            return False
        return presence is not None and presence.status != "offline" and presence.ts >= self.record.enrolled_at

    async def _release(self) -> bool:
        """A lasting name keeps its mail without being held, and is free for that persona's next launch."""
        resumable = self.record.keep and not self.record.lasting
        release = registry.Release(id=self.record.id, key=self.record.public_key, resumable=resumable)
        try:
            await self._client.call(registry.RELEASE, release)
        except CotalError as error:
            log.warning("Could not release %s: %s", self.record.name, error)
            return error.code in ("permission-denied", "not-found")
        return True

    async def _tell_parent(self) -> None:
        directory = self._client.directory
        try:
            parent = await directory.by_id(self.record.parent)
            if parent is None or parent.key is None:
                parent = await directory.addressee(OPERATOR_ID)
            # Once an agent has joined, its screen may show other peers' private mail.
            owner = is_owner(parent)
            advice = f" `cotal resume {shell_quote(self.record.name)}` brings it back." if owner else ""
            report = await self.exit_report(advice=advice, with_output=owner)
            await Outbox(self._client, await directory.me()).dm(parent, report)
        except CotalError as error:
            log.info("Nobody was told that %s exited: %s", self.record.name, error)
