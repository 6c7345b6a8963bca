"""One manager's agents: starting them, finding them, and taking them back after a restart."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from cotal.hosts import catalog as hosts
from cotal.hosts import spawning
from cotal.hosts.host import Launch
from cotal.manager.attended import Attended
from cotal.manager.managed import Managed
from cotal.manager.records import AgentRecord, Records, new_record
from cotal.manager.recovery import recover_records
from cotal.manager.runtimes import Runtime, find_runtime
from cotal.manager.terminals.client import Terminals
from cotal.manager.terminals.window import window_command
from cotal.manager.vetting import vet
from cotal.mesh.client import Client
from cotal.mesh.directory import presence_of
from cotal.mesh.streams import Record as Stored
from cotal.mesh.tasks import Tasks, log, wait_for
from cotal.wire.directory import Entry
from cotal.wire.errors import CotalError
from cotal.wire.manager import Spawned, SpawnRequest
from cotal.wire.names import digest, name_key, quote
from cotal.wire.subjects import last_id
from cotal.wire.text import plural
from cotal.workspace import worktrees

_GLANCE_SECONDS = 2  # between looks at the screen of an agent that has not joined


class Team:
    def __init__(self, client: Client, tasks: Tasks, terminals: Terminals, folder: Path, root: Path, runtime: str):
        self.root = root
        self.runtime = runtime
        self.members: dict[str, Managed] = {}  # by terminal, oldest first
        self._client = client
        self._tasks = tasks
        self._terminals = terminals
        self._records = Records(folder)
        self._attended = Attended(folder)
        self._launching = 0
        self._keys: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def recover(self) -> None:
        """Bring the records, the holder and the registry to agree, wherever the last manager stopped."""
        await self._attended.hand_over(self._client, self._records)
        pids, lost = await self._terminals.pids(), []
        for record in await recover_records(self._client, self._records, self._terminals, pids):
            member = self._add(record)
            member.overdue, member.pid = True, pids.get(record.terminal)
            if member.pid is None:
                lost.append(member)
            if record.state != "stopped":
                self._tasks.start(member.run(self._drop))
        for member in lost:  # so that their names are free by the time the first request comes
            await member.ended.wait()

    def find(self, name: str) -> Managed:
        for member in reversed(self.members.values()):
            if member.record.id == name or name_key(member.record.name) == name_key(name):
                return member
        raise CotalError(f"This manager has no agent {quote(name)}: see `cotal ps`.", "not-found")

    @contextlib.asynccontextmanager
    async def alone_with(self, name: str) -> AsyncIterator[Managed]:
        """An agent that nobody else stops, resumes or restarts until the block ends."""
        agent = self.find(name).agent.id
        async with self._keys.setdefault((agent, ""), asyncio.Lock()):
            yield self.find(agent)

    async def heard(self, stored: Stored) -> None:
        """Takes each copy on the presence feed."""
        for member in self.members.values():
            if member.live and member.record.id == last_id(stored.subject) and (presence := presence_of(stored)):
                member.heard(presence)

    async def spawn(self, caller: Entry, request: SpawnRequest) -> Spawned:
        async with self._keys.setdefault((caller.id, request.key or os.urandom(8).hex()), asyncio.Lock()):
            earlier = next((m for m in self.members.values() if _repeats(m, caller, request)), None)
            member = earlier or await self._launch(caller, request)
        return replace(await outcome(member, request.wait), repeated=earlier is not None)

    async def despawn(self, member: Managed, *, graceful: bool, keep: bool = False) -> None:
        if member.record.state != "stopped":
            await member.stop(graceful=graceful, keep=keep)
            await member.ended.wait()
        if member.record.state == "stopped" and not keep:
            await member.discard()
            self._drop(member)

    async def stop_all(self) -> None:
        await asyncio.gather(*(self.despawn(member, graceful=True, keep=True) for member in self.members.values()))

    async def _launch(self, caller: Entry, request: SpawnRequest) -> Managed:
        runtime_name, session = self._place(caller, request)
        runtime = find_runtime(runtime_name)(self._client.link.login.space, {**os.environ, **session})
        plan, most_agents = await asyncio.to_thread(vet, self.root, caller, request)
        await runtime.check()
        exact_name = bool(request.operator and request.operator.exact_name)
        terms = {"parent": caller.id, "lasting": request.lasting, "exact_name": exact_name}
        withheld = await asyncio.to_thread(spawning.withheld, plan, os.environ)
        admitted, launch = await self.admit(plan, most_agents, **terms)
        record = replace(
            new_record(admitted, plan, os.urandom(12).hex()),
            runtime=runtime_name,
            window=session,
            request_key=request.key,
            request_digest=_digest(request),
            withheld=withheld,
            in_run=caller.kind == "run",
        )
        return await self.start(record, launch, runtime if not request.operator or request.operator.window else None)

    async def admit(self, plan: spawning.Plan, most_agents: int, **terms: Any) -> tuple[spawning.Admitted, Launch]:
        if self._launching + sum(member.live for member in self.members.values()) >= most_agents:
            raise CotalError(
                f"This manager is at its limit of {plural(most_agents, 'agent')}: stop one, "
                "or have the operator raise spawn.maxAgents in config.json.",
                "resource-exhausted",
            )
        self._launching += 1
        try:
            await self._terminals.prepare()
            return await spawning.admit(self._client, plan, os.environ, hold=True, **terms)
        finally:
            self._launching -= 1

    def _place(self, caller: Entry, request: SpawnRequest) -> tuple[str, dict[str, str]]:
        """The runtime and its session: the operator's choice, else beside the parent's window, else the default."""
        if request.operator and request.operator.runtime:
            variables = find_runtime(request.operator.runtime).variables
            return request.operator.runtime, {name: request.operator.session.get(name, "") for name in variables}
        if request.runtime:
            return request.runtime, {}
        parent = next((m.record for m in self.members.values() if m.record.id == caller.id and m.live), None)
        return (parent.runtime, parent.window) if parent else (self.runtime, {})

    async def start(self, record: AgentRecord, launch: Launch, runtime: Runtime | None = None) -> Managed:
        """With a `runtime`, it gets a window there."""
        for stale in [m for m in self.members.values() if m.record.id == record.id and m.record.state == "stopped"]:
            if stale.record.terminal != record.terminal:
                self._records.remove(stale.record)
            self._drop(stale)
        member = self._add(record)
        try:
            try:
                await asyncio.to_thread(self._records.save, record)
                member.pid = await self._terminals.start(record.terminal, launch.argv, launch.env, record.cwd)
            finally:
                self._tasks.start(member.run(self._drop))  # without a terminal, this undoes the rest
            if not member.live:  # it was stopped before it had a terminal
                await member.stop(graceful=False)
            if runtime:
                await runtime.open(record.name, window_command(member.terminal))
        except Exception:
            await self.despawn(member, graceful=False, keep=record.keep)
            await asyncio.to_thread(worktrees.take_back, record.worktree)
            raise
        log.info("Started %s for %s", record.name, record.parent)
        return member

    def _add(self, record: AgentRecord) -> Managed:
        member = Managed(record, self._client, self._records, self._terminals[record.terminal])
        self.members[record.terminal] = member
        return member

    def _drop(self, member: Managed) -> None:
        self.members.pop(member.record.terminal, None)


def _repeats(member: Managed, caller: Entry, request: SpawnRequest) -> bool:
    """Under a key, or because the same request is still stuck starting: a second copy would only stick too."""
    if member.record.parent != caller.id or not member.live:
        return False
    if request.key:
        return member.record.request_key == request.key
    return member.overdue and member.record.state == "starting" and member.record.request_digest == _digest(request)


def _digest(request: SpawnRequest) -> str:
    return digest(repr(replace(request, wait=1)), 32)


async def outcome(member: Managed, seconds: float) -> Spawned:
    """Started means joined. What is on the screen only ever explains a wait."""
    deadline = monotonic() + seconds
    while not await wait_for(member.settled, min(_GLANCE_SECONDS, deadline - monotonic())):
        screen = ""
        with contextlib.suppress(CotalError):  # it has just ended
            screen = await member.screen()
        asking = hosts.load(member.record.host).asking(screen)
        if (asking or monotonic() >= deadline) and not member.settled.is_set():
            member.overdue = True
            return Spawned(agent=member.agent, screen=screen, asking=asking)
    if member.record.state == "running":
        return Spawned(agent=member.agent)
    raise CotalError(await member.exit_report(" on launch"), "failed-precondition", "executed")
