"""One agent under a manager: it runs in the terminal holder, and is watched from its launch to its end."""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic

from msgspec.structs import replace

from cotal.hosts import catalog
from cotal.manager.lifecycle import LaunchedAgent
from cotal.manager.records import AgentRecord, Records
from cotal.manager.terminals.client import TerminalHandle
from cotal.manager.terminals.protocol import Snapshot
from cotal.manager.terminals.screen import screen_text
from cotal.mesh.client import Client
from cotal.mesh.feed import watch_subjects
from cotal.mesh.nursery import Nursery, log, wait_for
from cotal.mesh.outbox import Outbox
from cotal.system.quoting import shell_quote
from cotal.wire import limits
from cotal.wire.authority import is_owner
from cotal.wire.errors import CotalError
from cotal.wire.manager import AgentRow, Spawned
from cotal.wire.names import OPERATOR_ID
from cotal.wire.presence import Presence
from cotal.workspace.shared_shells import Shell

_RETRY_SECONDS = 2
_SCREEN_SECONDS = 2  # between looks at the screen of an agent that has not joined


class ManagedAgent(LaunchedAgent):
    def __init__(self, record: AgentRecord, records: Records, client: Client, terminal: TerminalHandle) -> None:
        super().__init__(record, records)
        self.terminal = terminal
        self.pid: int | None = None
        self.shell: Shell | None = None  # the environment that it was started from, unless an earlier manager did that
        self.overdue = False  # whoever started it has stopped waiting for it to join
        self.ended = asyncio.Event()
        self._stuck: str | None = None
        self._joined_or_ended = asyncio.Event()
        self._last_screen: Snapshot | None = None  # still None after the end if its terminal was lost
        self._client = client
        if record.state != "starting":
            self._joined_or_ended.set()
        if record.state == "stopped":
            self.ended.set()

    @property
    def live(self) -> bool:
        return self.record.state in ("starting", "running")

    def describe(self) -> AgentRow:
        """Describes the agent for callers, as far as its record goes."""
        record, tree = self.record, self.record.worktree
        return AgentRow(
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
            worktree=record.worktree_name,
            branch=tree.branch if tree else None,
            tokens=record.earlier_tokens + record.tokens or None,
            withheld=record.withheld,
            in_run=record.in_run,
            crashed=record.crashed,
            stuck=self._stuck if record.state == "starting" else None,
        )

    async def watch(self, forget: Callable[["ManagedAgent"], None]) -> None:
        """Watches the agent to its end. One that had joined and did not mean to end is kept as stopped."""
        async with Nursery() as nursery:
            if self.record.state == "starting":
                nursery.start(self._watch_for_join())
            with contextlib.suppress(CotalError):  # its terminal is gone, or was never made
                if self.record.state == "stopping":
                    await self.terminal.stop(graceful=True)
                self._last_screen = await self.terminal.wait()
        state = self.record.state
        crashed = state == "running" and not self._meant_to_leave()
        if crashed and self.pid is not None:  # without a pid it was found gone, as after a reboot
            self.record = replace(self.record, crashed=True)
        self.become(state if crashed else "stopping", keep=self.record.keep or crashed)
        if self._last_screen is None:
            await asyncio.to_thread(self.record.sweep)
        await self.clean_up(launch_failed=state == "starting")
        while not await self._try_to_release():
            await asyncio.sleep(_RETRY_SECONDS)
        if self.record.keep:
            with contextlib.suppress(CotalError):
                await self.presence()
            self.become("stopped", keep=True)
        else:
            forget(self)
        with contextlib.suppress(CotalError):
            await self.terminal.forget()
        self.ended.set()
        self._joined_or_ended.set()
        if self.record.crashed:
            await self._report_crash()

    async def stop(self, *, graceful: bool, keep: bool = False) -> None:
        """Revokes the credential, then begins to end the processes. With `keep`, it stays on record as stopped."""
        self._stop_requested.set()
        if self.live:
            self.become("stopping", keep=self.record.keep or (keep and self.record.state == "running"))
            await self._try_to_release()  # `watch` tries again if the registry is away
        with contextlib.suppress(CotalError):  # it has ended already
            await self.terminal.stop(graceful)

    async def wait_until_joined(self, seconds: float) -> Spawned:
        """Waits for the agent to join. What is on its screen only ever explains a wait. Raises if it has exited."""
        deadline = monotonic() + seconds
        while not await wait_for(self._joined_or_ended, min(_SCREEN_SECONDS, deadline - monotonic())):
            screen = ""
            with contextlib.suppress(CotalError):  # it has just ended
                screen = await self.screen()
            asking = catalog.load(self.record.host).asking(screen)
            if (asking or monotonic() >= deadline) and not self._joined_or_ended.is_set():
                self.overdue = True
                return Spawned(agent=self.describe(), screen=screen, asking=asking, reopened=self.record.reopened)
        if self.record.state == "running":
            return Spawned(agent=self.describe(), reopened=self.record.reopened)
        report = await self._exit_report(" on launch")
        if self.record.reopened and self.record.keep:
            report += f"\nIf its conversation is gone, `cotal resume {self.record.name} --fresh` begins another."
        raise CotalError(report, "failed-precondition", "executed")

    async def snapshot(self) -> Snapshot:
        return self._last_screen or await self.terminal.snapshot()

    async def screen(self) -> str:
        return await asyncio.to_thread(screen_text, await self.snapshot())

    async def presence(self) -> Presence | None:
        """Fetches and notes the last presence of this launch, and not of an earlier one under the same id."""
        presence = await self._client.directory.presence(self.record.id)
        if presence is None or presence.ts < self.record.enrolled_at:
            return None
        self.note_presence(presence)
        return presence

    def note_presence(self, presence: Presence) -> None:
        """Copies from a presence what a resume needs. Only a change of conversation is worth a write of its own."""
        before = self.record
        if presence.ts >= before.enrolled_at:
            self.record = replace(
                before,
                conversation=presence.conversation,
                blank=presence.blank,
                unfinished=presence.unfinished,
                tokens=presence.tokens or 0,
            )
            if self.live and (before.conversation, before.blank) != (presence.conversation, presence.blank):
                self.become(before.state, keep=before.keep)

    def _meant_to_leave(self) -> bool:
        """Says whether it quit of its own accord. Some hosts exit with 0 on a signal too."""
        if not self._last_screen or self._last_screen.exit != 0:
            return False
        host = self.record.host
        return self._last_screen.typed_before_exit or not (host in catalog.names() and catalog.load(host).quits_by_keys)

    async def _watch_for_join(self) -> None:
        link, began = self._client.link, monotonic()
        async with watch_subjects(link, [link.subjects.presence(self.record.id)]) as changed:
            while True:
                changed.clear()
                with contextlib.suppress(CotalError):
                    if (presence := await self.presence()) and presence.status != "offline":
                        break
                    if (waited := monotonic() - began) > _SCREEN_SECONDS:
                        overdue = "It has not joined." if waited > limits.JOIN_SECONDS else None
                        self._stuck = catalog.load(self.record.host).asking(await self.screen()) or overdue
                await wait_for(changed, _RETRY_SECONDS)  # the last look may have failed
        if self.record.state == "starting":
            self.become("running", keep=False)  # it was kept until now, so that a failed resume can be tried again
            self._joined_or_ended.set()

    async def _try_to_release(self) -> bool:
        """Returns False if it is worth trying again."""
        try:
            await self.release(self._client)
        except CotalError as error:
            log.warning("Could not release %s: %s", self.record.name, error)
            return error.code in ("permission-denied", "not-found")
        return True

    async def _exit_report(self, when: str = "", *, advice: str = "", with_output: bool = True) -> str:
        if self._last_screen is None:
            return f"{self.record.name} lost its terminal{when}.{advice}"
        status = self._last_screen.exit or 0
        how = f"on signal {-status}" if status < 0 else f"with status {status}"
        output = await self.screen() if with_output else ""
        return f"{self.record.name} exited{when} {how}.{advice}" + (f" Its last output:\n{output}" if output else "")

    async def _report_crash(self) -> None:
        """Tells the agent's parent, or the operator if the parent is gone."""
        directory = self._client.directory
        try:
            parent = await directory.by_id(self.record.parent)
            if parent is None or parent.key is None:
                parent = await directory.addressee(OPERATOR_ID)
            # Once an agent has joined, its screen may show other peers' private mail.
            owner = is_owner(parent)
            advice = f" `cotal resume {shell_quote(self.record.name)}` brings it back." if owner else ""
            report = await self._exit_report(advice=advice, with_output=owner)
            await Outbox(self._client, await directory.me()).dm(parent, report)
        except CotalError as error:
            log.info("Nobody was told that %s exited: %s", self.record.name, error)
