"""Bringing an agent back as it was, after it has stopped or in order to renew it."""

import asyncio
import contextlib
import os

from msgspec.structs import replace

from cotal.hosts import spawning
from cotal.inbox.notices import carry_on_text
from cotal.manager.managed import Managed
from cotal.manager.runtimes import find_runtime
from cotal.manager.team import Team, outcome
from cotal.manager.terminals.window import window_command
from cotal.mesh.client import Client
from cotal.mesh.outbox import Outbox
from cotal.mesh.tasks import log
from cotal.wire.directory import Entry
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.manager import BUSY, Comeback, Spawned
from cotal.workspace.config import load_config


class Comebacks:
    def __init__(self, client: Client, team: Team) -> None:
        self._client = client
        self._team = team

    async def resume(self, caller: Entry, request: Comeback) -> Spawned:
        async with self._team.alone_with(request.name) as member:
            if member.live:
                return Spawned(agent=member.agent, repeated=True)
            await member.ended.wait()
            member = await self._relaunch(member, request)
        return await self._outcome(member, request)

    async def restart(self, caller: Entry, request: Comeback) -> Spawned:
        async with self._team.alone_with(request.name) as member:
            if (state := member.agent.state) != "running":
                fix = "use `cotal resume`" if state == "stopped" else "try again once it runs"
                raise CotalError(f"{member.agent.name} is {state}: {fix}.", "failed-precondition")
            await self._plan(member, request)  # an agent that could not come back is left running
            presence = await member.presence()
            if presence and presence.status_at(now_ms()) in ("working", "waiting"):
                busy = f"{member.agent.name} is {presence.status}: try again when it is idle."
                raise CotalError(busy, "conflict", details=BUSY)
            await self._team.despawn(member, graceful=True, keep=True)
            member = await self._relaunch(member, request)
        return await self._outcome(member, request)

    async def _plan(self, member: Managed, request: Comeback) -> spawning.Plan:
        record = member.record
        if record.agent.in_run:
            raise CotalError(f"{record.agent.name} belongs to a workflow, which starts it itself: see `cotal run ps`.")
        presence = await member.presence()
        order = replace(record.order, default_host=record.agent.agent)
        return await asyncio.to_thread(
            spawning.plan_return, order, record.admitted, presence, os.environ, fresh=request.fresh
        )

    async def _relaunch(self, old: Managed, request: Comeback) -> Managed:
        record, presence, plan = old.record, await old.presence(), await self._plan(old, request)
        entry = await self._client.directory.by_id(record.agent.id)
        if entry is None or entry.retired:
            await self._team.despawn(old, graceful=False)
            raise CotalError(f"The name {record.agent.name} has gone to another agent: start it anew.", "not-found")
        config = await asyncio.to_thread(load_config, self._team.root)
        terms = {"resume": entry.id, "parent": entry.parent, "rights": entry.rights}
        admitted, launch = await self._team.admit(plan, config.most_agents(), **terms)
        if presence and presence.unfinished and plan.order.resume:
            await self._tell_to_carry_on(admitted.entry)
        agent = replace(record.agent, state="starting", started_at=now_ms(), tokens=old.tokens(presence))
        # Under its old terminal id, so that one write replaces the record and no crash leaves two or none.
        record = replace(record, agent=agent, admitted=admitted, order=plan.order, keep=True, seen=None)
        member = await self._team.start(record, launch)
        await self._reopen_window(member)
        return member

    async def _tell_to_carry_on(self, agent: Entry) -> None:
        try:
            await Outbox(self._client, await self._client.directory.me()).dm(agent, carry_on_text("a restart"))
        except CotalError as error:
            log.warning("%s was not told to carry on: %s", agent.name, error)

    async def _reopen_window(self, member: Managed) -> None:
        """Its session may not have outlived a reboot. A window is only a view, so the agent does without if need be."""
        record = member.record
        for session in (record.session, {}):
            with contextlib.suppress(CotalError):
                runtime = find_runtime(record.agent.runtime)(self._client.link.login.space, {**os.environ, **session})
                await runtime.open(record.agent.name, window_command(member.terminal))
                return
        log.warning("%s is back without a window in %s", record.agent.name, record.agent.runtime)

    async def _outcome(self, member: Managed, request: Comeback) -> Spawned:
        reopened = member.record.order.resume is not None
        try:
            return replace(await outcome(member, request.wait), reopened=reopened)
        except CotalError as error:
            fix = f"\nIf its conversation is gone, `cotal resume {member.agent.name} --fresh` begins another."
            raise CotalError(f"{error}{fix if reopened else ''}", error.code, error.outcome) from None
