"""Bringing an agent back as it was, after it has stopped or in order to renew it."""

import asyncio
import contextlib
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cotal.hosts import catalog, spawning
from cotal.hosts.host import Resume
from cotal.inbox.notices import carry_on_text
from cotal.manager.managed import Managed
from cotal.manager.records import AgentRecord, new_record
from cotal.manager.runtimes import find_runtime
from cotal.manager.team import Team, outcome
from cotal.manager.terminals.window import window_command
from cotal.mesh.client import Client
from cotal.mesh.outbox import Outbox
from cotal.mesh.tasks import log
from cotal.system.quoting import shell_quote
from cotal.wire.directory import Entry
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.manager import BUSY, ResumeRequest, Spawned
from cotal.workspace.config import load_config


class Comebacks:
    def __init__(self, client: Client, team: Team) -> None:
        self._client = client
        self._team = team

    async def resume(self, caller: Entry, request: ResumeRequest) -> Spawned:
        async with self._team.alone_with(request.name) as member:
            if member.live:
                return Spawned(agent=member.agent, repeated=True)
            await member.ended.wait()
            member = await self._relaunch(member, request)
        return await self._outcome(member, request)

    async def restart(self, caller: Entry, request: ResumeRequest) -> Spawned:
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

    async def _plan(self, member: Managed, request: ResumeRequest) -> spawning.Plan:
        record = member.record
        if record.in_run:
            raise CotalError(f"{record.name} belongs to a workflow, which starts it itself: see `cotal run ps`.")
        await member.presence()
        return await asyncio.to_thread(_plan_resume, member.record, fresh=request.fresh)

    async def _relaunch(self, old: Managed, request: ResumeRequest) -> Managed:
        plan = await self._plan(old, request)
        before = old.record
        entry = await self._client.directory.by_id(before.id)
        if entry is None or entry.retired:
            await self._team.despawn(old, graceful=False)
            raise CotalError(f"The name {before.name} has gone to another agent: start it anew.", "not-found")
        config = await asyncio.to_thread(load_config, self._team.root)
        terms = {"resume": entry.id, "parent": entry.parent, "rights": entry.rights}
        admitted, launch = await self._team.admit(plan, config.most_agents(), **terms)
        if before.unfinished and plan.order.resume:
            await self._tell_to_carry_on(admitted.entry)
        # Under its old terminal id, so that one write replaces the record and no crash leaves two or none.
        record = replace(
            new_record(admitted, plan, before.terminal),
            keep=True,
            runtime=before.runtime,
            window=before.window,
            request_key=before.request_key,
            withheld=before.withheld,
            earlier_tokens=before.earlier_tokens + before.tokens,
        )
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
        for session in (record.window, {}):
            with contextlib.suppress(CotalError):
                runtime = find_runtime(record.runtime)(self._client.link.login.space, {**os.environ, **session})
                await runtime.open(record.name, window_command(member.terminal))
                return
        log.warning("%s is back without a window in %s", record.name, record.runtime)

    async def _outcome(self, member: Managed, request: ResumeRequest) -> Spawned:
        reopened = bool(member.record.launch and member.record.launch.session)
        try:
            return replace(await outcome(member, request.wait), reopened=reopened)
        except CotalError as error:
            fix = f"\nIf its conversation is gone, `cotal resume {member.agent.name} --fresh` begins another."
            raise CotalError(f"{error}{fix if reopened else ''}", error.code, error.outcome) from None


def _plan_resume(record: AgentRecord, *, fresh: bool) -> spawning.Plan:
    """Plans the agent's next launch, in the same folder and its last conversation. This blocks."""
    name, tree, order = shell_quote(record.name), record.worktree, _saved_order(record)
    if tree and not tree.exists:
        raise CotalError(
            f"The worktree of {name} is gone: put it back with `git worktree add -f {shell_quote(str(tree.path))} "
            f"{tree.branch}`, or give the agent up with `cotal stop {name}`.",
            "not-found",
        )
    resume = order.resume
    if record.conversation and not record.blank:
        resume = Resume(record.conversation, fork=False)
    elif resume and not resume.fork and record.conversation not in (None, resume.session):
        resume = None  # it was cleared
    if fresh or "continue" not in catalog.load(record.host).supports:
        resume = None
    try:
        return spawning.plan(replace(order, resume=resume), os.environ, tree)
    except CotalError as error:
        if not (resume and error.code == "not-found" and Path(record.cwd).is_dir()):
            raise
        raise CotalError(
            f"The conversation of {name} is gone, and `cotal resume {name} --fresh` begins another. {error}", error.code
        ) from None


def _saved_order(record: AgentRecord) -> spawning.Order:
    with contextlib.suppress(msgspec.ValidationError):
        if record.launch:
            return record.launch.order(record.cwd, record.host)
    reopen = f" with --resume {shell_quote(record.conversation)}" if record.conversation else ""
    raise CotalError(
        f"The launch settings of {record.name} were lost with a damaged record: "
        f"run `cotal stop {shell_quote(record.name)}`, and start it again{reopen}.",
        "failed-precondition",
    )
