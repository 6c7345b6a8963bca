"""A run's agents: starting each once, watching it, starting it again under supervision, and stopping it."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable

import msgspec

from cotal.lang import requests
from cotal.lang.errors import Fault
from cotal.lang.journal import JournalEntry, JournalStruct
from cotal.mesh.feed import watch_subjects
from cotal.mesh.managers import Managers
from cotal.mesh.nursery import log
from cotal.runs import channels
from cotal.runs.principal import RunPrincipal
from cotal.runs.report import agent_name
from cotal.runs.run import ActiveRun
from cotal.wire import manager
from cotal.wire.authority import speaks_for_user
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import name_key, quote

_FIRST_WAIT_SECONDS = 5  # long enough to hear why a host exits at once; a cancelled spawn waits no longer


class SpawnNotes(JournalStruct, frozen=True):
    """The notes on a spawn: which process stands behind its handle now."""

    id: str
    name: str
    life: int = 0  # how many came before it
    restarts: tuple[int, ...] = ()  # the times of those that supervision made
    blocked: str | None = None
    lapsed: bool = False  # the run has seen it end


@dataclasses.dataclass
class RunAgent:
    handle: str
    key: str  # of its spawn
    request: requests.SpawnStep
    launched: SpawnNotes
    turn: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    watcher: asyncio.Task[None] | None = None
    reply: JournalEntry | None = None  # its latest finished turn
    _changed: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)

    @property
    def down(self) -> bool:
        return self.launched.lapsed

    def changed(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            await self._changed.wait()


class RunAgents:
    def __init__(self, run: ActiveRun, principal: RunPrincipal) -> None:
        self.by_handle: dict[str, RunAgent] = {}
        self._run = run
        self._principal = principal
        self._starting: dict[str, asyncio.Task[manager.Spawned]] = {}

    def recover(self) -> None:
        abandoned = self._run.execution.abandoned()
        for entry, request in self._run.steps(requests.SpawnStep):
            if entry.status == "ok" and entry.key not in abandoned:
                launched = msgspec.convert(entry.external, SpawnNotes)
                self._adopt(RunAgent(entry.result["agent"], entry.key, request, launched), taken_back=True)
        for entry, _ in self._run.steps(requests.TurnStep):
            self.note_reply(entry)

    def note_reply(self, entry: JournalEntry) -> None:
        if entry.status == "ok" and isinstance(turn := entry.request, requests.TurnStep):
            agent = self.by_handle.get(turn.agent)
            if agent and (not agent.reply or (agent.reply.ended_at or 0) <= (entry.ended_at or 0)):
                agent.reply = entry
                agent.changed()

    def get(self, handle: str) -> RunAgent:
        if handle not in self.by_handle:
            raise Fault("L4002", f"{quote(agent_name(handle))} is not an agent of this run.", "agent-down")
        return self.by_handle[handle]

    async def current_id(self, handle: str) -> str:
        """Returns the id of the process behind the handle, once a restart that is under way has ended."""
        agent = self.get(handle)
        if not await self._is_running(principal := agent.launched.id):
            await agent.until(lambda: agent.down or agent.launched.id != principal)
        return agent.launched.id

    def named(self, name: str) -> tuple[str, RunAgent] | None:
        """Finds an agent by its name, handle or id, and returns its handle too."""
        for handle, agent in reversed(self.by_handle.items()):
            if name_key(name) in (name_key(agent.launched.name), name_key(handle), name_key(agent.launched.id)):
                return handle, agent
        return None

    async def spawn(self, entry: JournalEntry, request: requests.SpawnStep) -> dict[str, str]:
        if request.permits and request.permits.unmetered:
            raise Fault(
                "L4000", f"Nothing meters {quote(request.permits.unmetered[0])}: use turns or wallClock.", "host"
            )
        for channel in request.join:
            channels.check_may_use(self._run, channel)
        launched = msgspec.convert(entry.external, SpawnNotes | None)
        if launched is None:
            self._check_worktree(entry, request)
        if launched is None or not await self._is_running(launched.id):
            launched = await self._launch(entry, request, launched.life + 1 if launched else 0, ())
        try:
            await self._wait_until_joined(request, launched)
        except (Fault, CotalError):
            await self._despawn(launched.id)
            raise
        handle = f"{launched.name}#{launched.id}"
        self._adopt(RunAgent(handle, entry.key, request, launched))
        return request.handle(handle)

    async def stop(self, entry: JournalEntry) -> None:
        """Stops the agent of a spawn that was cancelled, or whose branch was."""
        ids = {entry.external["id"]} if entry.external else set()
        for handle, agent in list(self.by_handle.items()):
            if agent.key == entry.key and agent.watcher:
                agent.watcher.cancel()
                del self.by_handle[handle]
        if starting := self._starting.pop(entry.key, None):
            with contextlib.suppress(CotalError):  # then there is nothing to stop
                ids.add((await starting).agent.id)
        for principal in ids:
            await self._despawn(principal)

    async def stop_all(self, *, adopted_too: bool) -> None:
        """Stops the run's agents. The directory lists them, also one that a crash kept out of the journal."""
        await asyncio.gather(*self._starting.values(), return_exceptions=True)
        if parent := await self._principal.entry():
            kept = {a.launched.id for a in self.by_handle.values() if a.request.on_fork == "adopt" and not adopted_too}
            children = [entry.id for entry in await self._run.client.directory.entries() if entry.parent == parent.id]
            await asyncio.gather(*(self._despawn(child) for child in children if child not in kept))

    def _check_worktree(self, entry: JournalEntry, request: requests.SpawnStep) -> None:
        if request.worktree is None:
            return
        live = {agent.key for agent in self.by_handle.values() if not agent.down}
        for other, theirs in self._run.steps(requests.SpawnStep):
            if other.key == entry.key:
                return
            if theirs.worktree == request.worktree and (other.status == "pending" or other.key in live):
                cause = f"The worktree {quote(request.worktree)} is held by the agent of {other.key}"
                raise Fault("L4008", f"{cause}: give each agent its own.", "worktree-held")

    async def _launch(
        self, entry: JournalEntry, request: requests.SpawnStep, life: int, restarts: tuple[int, ...]
    ) -> SpawnNotes:
        # A task of its own, so that a cancellation still learns which agent there is to stop.
        key = f"{entry.request_id(self._run.id)}-{life}"
        starting = self._starting[entry.key] = asyncio.create_task(self._ask_manager(entry, request, key))
        try:
            spawned = await asyncio.shield(starting)
        except CotalError as error:
            del self._starting[entry.key]
            code = (
                "L4001" if error.code == "resource-exhausted" else "L4002" if error.outcome == "executed" else "L4000"
            )
            raise Fault(code, str(error), "spawn") from None
        launched = SpawnNotes(spawned.agent.id, spawned.agent.name, life, restarts, spawned.asking)
        await self._run.annotate(entry.key, launched)
        del self._starting[entry.key]
        return launched

    async def _ask_manager(self, entry: JournalEntry, request: requests.SpawnStep, key: str) -> manager.Spawned:
        run = self._run
        definition = msgspec.convert(msgspec.to_builtins(request.inline), manager.Definition | None)
        order = manager.SpawnRequest(
            persona=request.persona,
            definition=definition,
            role=request.role,
            default_agent=run.head.default_host,
            shell=run.head.shell,
            model=request.model,
            variant=request.variant,
            cwd=request.cwd,
            worktree_optional=True,
            worktree=f"{name_key(request.worktree)[:60]}-{run.id[4:12]}" if request.worktree else False,
            runtime=request.runtime,
            events=request.events,
            key=key,
            lasting=False,
            narrow=not speaks_for_user(run.head.starter.id),
            wait=_FIRST_WAIT_SECONDS,
        )
        async with self._principal.acting(lambda: entry.status == "ok" or run.is_open(entry.key)) as client:
            if definition and request.inline and request.inline.save:
                await _save(Managers(client), definition, run.client.link.id)
            pin = request.placement.instance_id if request.placement else None
            return await Managers(client).call_nearest(manager.spawning(order), order, await client.directory.me(), pin)

    async def _wait_until_joined(self, request: requests.SpawnStep, launched: SpawnNotes) -> None:
        """Waits for the agent to join. One that is blocked on a dialog has the run's default timeout for a person."""
        client = self._run.client
        subjects = (client.link.subjects.by_id(launched.id), client.link.subjects.presence(launched.id))
        try:
            async with (
                asyncio.timeout(max(self._run.head.timeout / 1000, 60)),
                watch_subjects(client.link, subjects) as news,
            ):
                while not await client.directory.presence(launched.id):
                    if not await self._is_running(launched.id):
                        raise Fault("L4002", f"{launched.name} exited before it joined the mesh.", "spawn")
                    await news.wait()
                    news.clear()
        except TimeoutError:
            raise Fault("L4002", f"{launched.name} never joined the mesh. {launched.blocked or ''}", "spawn") from None
        for channel in request.join:
            await channels.lend(self._run, await channels.loan(self._run, launched.id, channel))

    async def _return(self, agent: RunAgent, launched: SpawnNotes) -> None:
        """Waits for a restarted agent, and lends it its channels again."""
        await self._wait_until_joined(agent.request, launched)
        for conclave in channels.conclaves_of(self._run, agent.handle):
            await channels.join_conclave(self._run, conclave, [launched.id])

    async def _is_running(self, principal: str) -> bool:
        """Tells whether an agent has a key, which is revoked when its process ends on any machine."""
        entry = await self._run.client.directory.by_id(principal)
        return entry is not None and entry.key is not None

    def _adopt(self, agent: RunAgent, *, taken_back: bool = False) -> None:
        self.by_handle[agent.handle] = agent
        agent.watcher = self._run.nursery.start(self._watch(agent, taken_back))

    async def _watch(self, agent: RunAgent, taken_back: bool) -> None:
        run, link = self._run, self._run.client.link
        if taken_back and agent.launched.life:  # the last driver may have ended halfway through its restart
            with contextlib.suppress(Fault, CotalError):  # if it is gone, that is dealt with below
                await self._return(agent, agent.launched)
        while True:
            async with watch_subjects(link, [link.subjects.by_id(agent.launched.id)]) as news:
                try:
                    entry = await run.client.directory.by_id(agent.launched.id)
                except CotalError:
                    await link.up.wait()
                    continue
                gone, for_good = entry is None or entry.key is None, entry is None or entry.retired
                # One that is found gone by a new driver went down with the mesh, which is no fault of its own.
                excused, taken_back = taken_back, False
                if gone and not for_good and not agent.launched.lapsed and await self._restart(agent, excused):
                    continue
                if gone != agent.launched.lapsed:
                    agent.launched = msgspec.structs.replace(agent.launched, lapsed=gone)
                    await run.annotate(agent.key, agent.launched)
                agent.changed()
                if for_good:
                    return
                await news.wait()

    async def _restart(self, agent: RunAgent, excused: bool) -> bool:
        policy, earlier = agent.request.supervise, agent.launched
        recent = tuple(at for at in earlier.restarts if policy and now_ms() - at < policy.window)
        if not excused and len(recent) >= (policy.restarts if policy else 0):
            return False
        entry, restarts = self._run.execution.entries[agent.key], recent if excused else (*recent, now_ms())
        try:
            launched = await self._launch(entry, agent.request, earlier.life + 1, restarts)
            await self._despawn(earlier.id)  # only now, or a crash in between would read as a stop on purpose
            await self._return(agent, launched)
        except (Fault, CotalError) as error:
            log.warning("%s could not restart %s: %s", self._run.id, earlier.name, error)
            return False
        agent.launched = launched
        return True

    async def _despawn(self, principal: str) -> None:
        try:
            async with self._principal.acting() as client:
                await Managers(client).despawn(principal)
        except CotalError as error:
            if error.code != "not-found":
                log.warning("%s could not stop %s: %s", self._run.id, principal, error)


async def _save(managers: Managers, definition: manager.Definition, instance: str) -> None:
    """Saves a persona in the catalog, unless it is there already."""
    try:
        await managers.call(manager.DEFINE, definition, instance)
    except CotalError:
        listed = (await managers.call(manager.PERSONAS, Nothing(), instance)).personas
        if all(row.name != definition.name for row in listed):
            raise
