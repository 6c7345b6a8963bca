"""Writes a pause down, and then has the agent's connector look."""

from collections.abc import Container

from msgspec.structs import replace

from cotal.features.pause.contract import PAUSE, UNPAUSE, PauseOutcome, PauseReport, PauseRequest
from cotal.mesh.nursery import all_of
from cotal.mesh.services import Service
from cotal.registry.service import Registry
from cotal.wire import control
from cotal.wire.authority import may_be_paused
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError


class PauseService(Service):
    def __init__(self, registry: Registry) -> None:
        self.handlers = {PAUSE: self.pause, UNPAUSE: self.unpause}
        self._client = registry.client
        self._principals = registry.principals

    async def pause(self, caller: str, request: PauseRequest) -> PauseReport:
        return await self._apply(request, paused=True)

    async def unpause(self, caller: str, request: PauseRequest) -> PauseReport:
        return await self._apply(request, paused=False)

    async def _apply(self, request: PauseRequest, *, paused: bool) -> PauseReport:
        if bool(request.names) == request.all:
            raise CotalError("Name the agents, or ask for all of them: see the roster.")
        chosen = {entry.id: entry for entry in map(self._principals.named, request.names)}
        if other := next((entry for entry in chosen.values() if not may_be_paused(entry)), None):
            raise CotalError(f"{other.name} is not an agent, so it cannot be paused: see the roster.")
        if request.all:
            everyone = filter(may_be_paused, self._principals.by_name.values())
            chosen = {entry.id: entry for entry in everyone if (entry.key if paused else entry.paused_at)}
        if not paused:
            await self._unpause_runs(None if request.all else chosen)
        rows = await all_of(*(self._set(agent, paused=paused) for agent in chosen))
        return PauseReport(agents=tuple(sorted(rows, key=lambda row: row.name.casefold())))

    async def _unpause_runs(self, starters: Container[str | None] | None) -> None:
        """Ends the pause that a run took from its starter, which each agent that it spawns would inherit."""
        for run in list(self._principals.by_name.values()):
            if run.kind == "run" and run.paused_at and (starters is None or run.parent in starters):
                await self._record(run.id, paused=False)

    async def _record(self, principal: str, *, paused: bool) -> bool:
        """Writes the pause to the directory, and returns whether that changed anything.

        A pause on top of another gets a new time. A budget knows its own by that, and so does not end the operator's.
        """
        async with self._principals.lock(principal):
            entry = self._principals.by_id[principal]
            if paused or entry.paused_at:
                await self._principals.record(replace(entry, paused_at=now_ms() if paused else None))
        return bool(entry.paused_at) != paused

    async def _set(self, agent: str, *, paused: bool) -> PauseOutcome:
        entry, changed = self._principals.by_id[agent], await self._record(agent, paused=paused)
        try:
            await self._client.call(control.CHECK_PAUSE, Nothing(), instance=agent)
        except CotalError:
            return PauseOutcome(id=agent, name=entry.name, changed=changed, heard=False)
        return PauseOutcome(id=agent, name=entry.name, changed=changed, heard=True)


SERVICE = PauseService
