"""A run's agents: starting each once, watching it, resuming it when it should be running, and stopping it."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable
from functools import partial
from time import monotonic

import msgspec

from cotal.lang import requests
from cotal.lang.errors import Fault
from cotal.lang.journal import JournalEntry, JournalStruct
from cotal.mesh.feed import watch_subjects
from cotal.mesh.managers import Managers
from cotal.mesh.nursery import Changes, log, wait_for
from cotal.runs import channels
from cotal.runs.principal import RunPrincipal
from cotal.runs.report import agent_name
from cotal.runs.run import ActiveRun
from cotal.wire import manager
from cotal.wire.authority import speaks_for_user
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import name_key, quote

_FIRST_WAIT_SECONDS = 5  # long enough to hear why a host exits at once; a cancelled spawn waits no longer
_RETRY_SECONDS = 2


class SpawnNotes(JournalStruct, frozen=True):
    """The notes on a spawn: which process stands behind its handle now."""

    id: str
    name: str
    life: int = 0  # part of the key that its manager knows it by. Only Cotal 0.1.0 raised it
    restarts: tuple[int, ...] = ()  # the times of those that supervision made
    blocked: str | None = None
    lapsed: bool = False  # the run has seen it end
    revive: bool = False  # a retry wants it back, however it ended
    fresh_starts: int = 0  # how often it has come back without its conversation
    manager: str | None = None
    path: str | None = None
    worktree: str | None = None  # its name, and not the program's label
    branch: str | None = None


@dataclasses.dataclass
class RunAgent:
    handle: str
    key: str  # of its spawn
    fields: dict[str, str]  # the handle as the program has it
    request: requests.SpawnStep
    launched: SpawnNotes
    turn: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    watcher: asyncio.Task[None] | None = None
    reply: JournalEntry | None = None  # its latest finished turn
    changes: int = 0
    _changed: Changes = dataclasses.field(default_factory=Changes)

    @property
    def down(self) -> bool:
        return self.launched.lapsed

    def changed(self) -> None:
        self.changes += 1
        self._changed.notify()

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
                self._adopt(RunAgent(entry.result["agent"], entry.key, entry.result, request, launched))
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
        while not agent.down:
            seen = agent.changes
            if await self._is_running(agent.launched.id):
                break
            await agent.until(lambda: agent.changes != seen)  # noqa: B023 - awaited here
        return agent.launched.id

    def named(self, name: str) -> RunAgent | None:
        """Finds an agent by its name, handle or id."""
        for agent in reversed(self.by_handle.values()):
            if name_key(name) in map(name_key, (agent.launched.name, agent.handle, agent.launched.id)):
                return agent
        return None

    async def spawn(self, entry: JournalEntry, request: requests.SpawnStep) -> dict[str, str]:
        if request.permits and request.permits.unmetered:
            raise Fault(
                "L4000", f"Nothing meters {quote(request.permits.unmetered[0])}: use turns or wallClock.", "host"
            )
        for channel in request.join:
            channels.check_may_use(self._run, channel)
        label = self.get(request.tree).fields.get("worktree") if request.tree else request.worktree
        if entry.external is None:
            self._check_worktree(entry, request)
        try:
            launched = await self._bring_up(entry.key, request, ())
        except Fault:
            if notes := self._notes(entry.key):
                await self._despawn(notes.id)
            raise
        handle = f"{launched.name}#{launched.id}"
        fields = request.handle(handle, label, launched.path, launched.branch)
        self._adopt(RunAgent(handle, entry.key, fields, request, launched))
        return fields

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
        starting, self._starting = self._starting, {}
        await asyncio.gather(*starting.values(), return_exceptions=True)
        kept = {a.launched.id for a in self.by_handle.values() if a.request.on_fork == "adopt" and not adopted_too}
        agents = {agent.launched.id for agent in self.by_handle.values()}
        if parent := await self._principal.entry():
            agents |= {entry.id for entry in await self._run.client.directory.entries() if entry.parent == parent.id}
        await asyncio.gather(*map(self._despawn, agents - kept))

    def _check_worktree(self, entry: JournalEntry, request: requests.SpawnStep) -> None:
        if request.worktree is None:
            return
        live = {agent.key for agent in self.by_handle.values() if not agent.down}
        for other, theirs in self._run.steps(requests.SpawnStep):
            if other.key == entry.key:
                return
            if theirs.worktree == request.worktree and (other.status == "pending" or other.key in live):
                cause = f"The worktree {quote(request.worktree)} is held by the agent of {other.key}"
                raise Fault(
                    "L4008", f"{cause}: give each agent its own, or share it with `tree: handle`.", "worktree-held"
                )

    def _notes(self, key: str) -> SpawnNotes | None:
        notes: SpawnNotes | None = msgspec.convert(self._run.execution.entries[key].external, SpawnNotes | None)
        return notes

    async def _bring_up(self, key: str, request: requests.SpawnStep, restarts: tuple[int, ...]) -> SpawnNotes:
        """Starts or resumes a spawn's agent unless it is running, and waits for it to join."""
        run, fresh = self._run, False
        while True:
            began = monotonic()
            try:
                launched = await self._launch(key, request, restarts, fresh=fresh)
                await run.through_outages(key, partial(self._wait_until_joined, request, launched))
                return launched
            except Fault as fault:
                if fault.code == "L4002" and run.context.outages.around(began):  # a host exits if it finds no broker
                    await run.client.link.up.wait()
                    await asyncio.sleep(_RETRY_SECONDS)
                elif fresh or fault.code == "L4001" or not await self._is_resumable(key):
                    raise
                else:
                    fresh = True  # its conversation may be what it cannot open

    async def _launch(
        self, key: str, request: requests.SpawnStep, restarts: tuple[int, ...], *, fresh: bool
    ) -> SpawnNotes:
        run, earlier = self._run, self._notes(key) or SpawnNotes("", "")
        # A task of its own, so that a cancellation still learns which agent there is to stop.
        asking = run.through_outages(key, partial(self._ask_manager, key, request, earlier, fresh=fresh))
        starting = self._starting[key] = asyncio.create_task(asking)
        try:
            spawned = await asyncio.shield(starting)
        except CotalError as error:
            self._starting.pop(key, None)
            code = (
                "L4001" if error.code == "resource-exhausted" else "L4002" if error.outcome == "executed" else "L4000"
            )
            raise Fault(code, str(error), "spawn") from None
        agent = spawned.agent
        launched = SpawnNotes(
            id=agent.id,
            name=agent.name,
            life=earlier.life,
            restarts=restarts,
            blocked=spawned.asking,
            revive=earlier.revive,
            fresh_starts=earlier.fresh_starts + bool(earlier.id and not (spawned.reopened or spawned.repeated)),
            manager=agent.manager,
            path=agent.cwd,
            worktree=agent.worktree,
            branch=agent.branch,
        )
        await run.annotate(key, launched)
        self._starting.pop(key, None)
        return launched

    async def _ask_manager(
        self, key: str, request: requests.SpawnStep, earlier: SpawnNotes, *, fresh: bool
    ) -> manager.Spawned:
        """Asks for the agent under a key, so a repeat finds it if it is running, and resumes it if it has stopped."""
        run, entry = self._run, self._run.execution.entries[key]
        definition = msgspec.convert(msgspec.to_builtins(request.inline), manager.Definition | None)
        cwd, worktree, pin = self._place(request)
        order = manager.SpawnRequest(
            persona=request.persona,
            definition=definition,
            role=request.role,
            default_agent=run.head.default_host,
            shell=run.head.shell,
            model=request.model,
            variant=request.variant,
            cwd=cwd,
            worktree_optional=True,
            worktree=worktree or False,
            read_only=request.read_only,
            runtime=request.runtime,
            events=request.events,
            key=f"{entry.request_id(run.id)}-{earlier.life}",
            lasting=False,
            fresh=fresh,
            narrow=not speaks_for_user(run.head.starter.id),
            wait=_FIRST_WAIT_SECONDS,
        )

        def still_wanted() -> bool:
            return key in self._starting and not run.over and (entry.status == "ok" or run.is_open(key))

        async with self._principal.acting(still_wanted) as client:
            if definition and request.inline and request.inline.save:
                await _save(Managers(client), definition, run.client.link.id)
            held = await run.client.directory.by_id(earlier.id)
            pin = held.held_by if held and held.held_by and not held.retired else pin
            return await Managers(client).call_nearest(manager.spawning(order), order, await client.directory.me(), pin)

    def _place(self, request: requests.SpawnStep) -> tuple[str | None, str | None, str | None]:
        """Returns the folder, the worktree's name and the manager that a spawn asks for."""
        if request.tree:
            owner = self.get(request.tree)
            cwd, worktree, pin = self._place(owner.request)
            return cwd, owner.launched.worktree or worktree, owner.launched.manager or pin
        worktree = request.worktree and f"{name_key(request.worktree)[:60]}-{self._run.id[4:12]}"
        return request.cwd, worktree, request.placement.instance_id if request.placement else None

    async def _wait_until_joined(self, request: requests.SpawnStep, launched: SpawnNotes) -> None:
        """Waits for the agent to join. One that is blocked on a dialog has the run's default timeout for a person."""
        client = self._run.client
        subjects = (client.link.subjects.by_id(launched.id), client.link.subjects.presence(launched.id))
        try:
            async with (
                asyncio.timeout(max(self._run.head.timeout / 1000, 60)),
                watch_subjects(client.link, subjects) as news,
            ):
                while not await self._has_joined(launched):
                    await news.wait()
                    news.clear()
        except TimeoutError:
            raise Fault("L4002", f"{launched.name} never joined the mesh. {launched.blocked or ''}", "spawn") from None
        for channel in request.join:
            await channels.lend(self._run, await channels.loan(self._run, launched.id, channel))

    async def _has_joined(self, launched: SpawnNotes) -> bool:
        directory = self._run.client.directory
        presence, entry = await directory.presence(launched.id), await directory.by_id(launched.id)
        if entry is None or entry.key is None:
            raise Fault("L4002", f"{launched.name} exited before it joined the mesh.", "spawn")
        return presence is not None and presence.ts >= entry.enrolled_at  # an older one is from its last launch

    async def _is_running(self, principal: str) -> bool:
        """Tells whether an agent has a key, which is revoked when its process ends on any machine."""
        entry = await self._run.client.directory.by_id(principal)
        return entry is not None and entry.key is not None

    async def _is_resumable(self, key: str) -> bool:
        notes = self._notes(key)
        entry = await self._run.client.directory.by_id(notes.id) if notes else None
        return entry is not None and entry.key is None and not entry.retired

    def _adopt(self, agent: RunAgent) -> None:
        self.by_handle[agent.handle] = agent
        agent.watcher = self._run.nursery.start(self._watch(agent))

    async def _watch(self, agent: RunAgent) -> None:
        link = self._run.client.link
        while not self._run.head.cancelling:
            async with watch_subjects(link, [link.subjects.by_id(watched := agent.launched.id)]) as news:
                try:
                    await self._look_after(agent)
                except CotalError as error:  # the broker or the agent's manager is away
                    log.debug("%s cannot look after %s: %s", self._run.id, agent.launched.name, error)
                    await wait_for(news, _RETRY_SECONDS)
                    continue
                agent.changed()
                if agent.launched.id == watched:
                    await news.wait()

    async def _look_after(self, agent: RunAgent) -> None:
        """Brings back an agent that should be running, and notes whether it is."""
        run, before = self._run, agent.launched
        entry = await run.client.directory.by_id(before.id)
        gone, after = entry is None or entry.key is None, before
        restarts = () if before.revive else await self._restarts(agent, entry) if gone and not agent.down else None
        if restarts is not None:
            try:
                after, gone = await self._bring_up(agent.key, agent.request, restarts), False
                for conclave in channels.conclaves_of(run, agent.handle):
                    await run.through_outages(agent.key, partial(channels.join_conclave, run, conclave, [after.id]))
            except Fault as fault:
                log.warning("%s could not restart %s: %s", run.id, before.name, fault)
                gone = True
        agent.launched = msgspec.structs.replace(after, lapsed=gone, revive=False)
        if agent.launched != self._notes(agent.key):
            await run.annotate(agent.key, agent.launched)

    async def _restarts(self, agent: RunAgent, entry: Principal | None) -> tuple[int, ...] | None:
        """Returns the restarts on an ended agent's record once it is brought back, or None if it is to stay down."""
        if entry is None or entry.retired or not entry.held_by:  # it was stopped for good, or it quit
            return None
        listed = await self._run.client.call(manager.PS, Nothing(), instance=entry.held_by)
        policy = agent.request.supervise
        recent = tuple(at for at in agent.launched.restarts if policy and now_ms() - at < policy.window)
        if not any(row.id == entry.id and row.crashed for row in listed.agents):
            return recent  # it went down with its manager or the mesh, which is no fault of its own
        return (*recent, now_ms()) if policy and len(recent) < policy.restarts else None

    async def _despawn(self, principal: str) -> None:
        async def despawn() -> None:
            async with self._principal.acting() as client:
                await Managers(client).despawn(principal)

        try:
            await self._run.context.outages.outlast(despawn)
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
