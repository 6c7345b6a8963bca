"""One manager's agents: starting, resuming, finding and stopping them."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec.structs import replace

from cotal.hosts.environment import for_command
from cotal.hosts.spawning import LaunchPlan
from cotal.inbox.notices import carry_on_text
from cotal.manager.lifecycle import enrol
from cotal.manager.managed import ManagedAgent
from cotal.manager.records import AgentRecord, Records, foreground_pid, stopped_namesake
from cotal.manager.recovery import recover_records, recover_shell
from cotal.manager.requests import authorize_spawn, plan_resume
from cotal.manager.runtimes import Runtime, find_runtime
from cotal.manager.terminals.client import Terminals
from cotal.manager.terminals.window import window_command
from cotal.mesh.client import Client
from cotal.mesh.directory import presence_of
from cotal.mesh.nursery import Changes, Nursery, log
from cotal.mesh.outbox import Outbox
from cotal.mesh.streams import Record
from cotal.system.process_tree import environment_of
from cotal.system.quoting import shell_quote
from cotal.wire.authority import is_owner
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.manager import BUSY, ResumeRequest, Spawned, SpawnRequest
from cotal.wire.names import digest, name_key, quote
from cotal.wire.registry import Applicant
from cotal.wire.subjects import last_id
from cotal.wire.text import plural
from cotal.workspace.config import load_config
from cotal.workspace.meshes import managers_folder
from cotal.workspace.shared_shells import Shell


class Team:
    def __init__(
        self,
        client: Client,
        nursery: Nursery,
        terminals: Terminals,
        shells: Mapping[str, Shell],
        root: Path,
        runtime: str,
    ):
        self.root = root
        self.members: dict[str, ManagedAgent] = {}  # by terminal, oldest first
        self._client = client
        self._nursery = nursery
        self._terminals = terminals
        self._shells = shells
        self._space = client.link.login.space
        self._records = Records(managers_folder(self._space) / client.link.id)
        self._default_runtime = runtime
        self._enrolling = 0  # launches that have a place, and are not yet members
        self._enrolment_ended = Changes()
        self._ending = False
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def recover(self) -> None:
        """Takes back the agents of the last manager with this id."""
        pids = await self._terminals.pids()
        for record in await recover_records(self._client, self._records, self._terminals, pids):
            member = self._add(record)
            member.overdue, member.pid = True, pids.get(record.terminal)
            if record.state != "stopped":
                self._nursery.start(member.watch(self._drop))
        for member in [member for member in self.members.values() if member.pid is None]:
            await member.ended.wait()  # so that its name is free by the time the first request comes

    def find(self, name: str) -> ManagedAgent:
        for member in reversed(self.members.values()):
            if member.record.id == name or name_key(member.record.name) == name_key(name):
                return member
        raise CotalError(f"This manager has no agent {quote(name)}: see `cotal ps`.", "not-found")

    @contextlib.asynccontextmanager
    async def locked(self, name: str) -> AsyncIterator[ManagedAgent]:
        """Finds an agent, which nobody else stops, resumes or restarts until the block ends."""
        agent = self.find(name).record.id
        async with self._locks.setdefault((agent, ""), asyncio.Lock()):
            yield self.find(agent)

    async def on_presence(self, stored: Record) -> None:
        """Notes a presence from the feed, and forgets a stopped agent whose name a later launch has joined under."""
        for member in [member for member in self.members.values() if member.record.id == last_id(stored.subject)]:
            if (presence := presence_of(stored)) is None:
                return
            if member.live:
                member.note_presence(presence)
            elif member.record.state == "stopped" and presence.status != "offline" and "host" in presence.card.meta:
                with contextlib.suppress(CotalError):  # its next heartbeat brings us back here
                    entry = await self._client.directory.by_id(member.record.id)
                    if entry and member.record.enrolled_at < entry.enrolled_at <= presence.ts:
                        self._drop(member)

    async def spawn(self, caller: Principal, request: SpawnRequest) -> Spawned:
        """Starts an agent for a caller, unless an earlier request of its has started the same one."""
        async with self._locks.setdefault((caller.id, request.key or os.urandom(8).hex()), asyncio.Lock()):
            self._check_not_ending()
            earlier = next((member for member in self.members.values() if _repeats(member, caller, request)), None)
            if earlier and not (earlier.live or earlier.record.keep):  # its launch failed, and its name is being freed
                await earlier.ended.wait()
                earlier = None
            if earlier and not earlier.live:  # a run wants its agent back
                back = ResumeRequest(
                    name=earlier.record.id, fresh=request.fresh, shell=request.shell, wait=request.wait
                )
                return await self.resume(caller, back)
            member = earlier or await self._spawn(caller, request)
        return replace(await member.wait_until_joined(request.wait), repeated=earlier is not None)

    async def resume(self, caller: Principal, request: ResumeRequest) -> Spawned:
        async with self.locked(request.name) as member:
            if member.live:
                return Spawned(agent=member.describe(), repeated=True)
            member = await self._relaunch(member, self.shell(caller, request.shell), fresh=request.fresh)
        return await member.wait_until_joined(request.wait)

    async def restart(self, caller: Principal, request: ResumeRequest) -> Spawned:
        """Stops an idle agent and resumes it. One that could not come back is left running."""
        async with self.locked(request.name) as member:
            if (state := member.record.state) != "running":
                fix = "use `cotal resume`" if state == "stopped" else "try again once it runs"
                raise CotalError(f"{member.record.name} is {state}: {fix}.", "failed-precondition")
            shell = self.shell(caller, request.shell)
            await asyncio.to_thread(plan_resume, member.record, shell, fresh=request.fresh)
            presence = await member.presence()
            if presence and presence.status_at(now_ms()) in ("working", "waiting"):
                busy = f"{member.record.name} is {presence.status}: try again when it is idle."
                raise CotalError(busy, "conflict", details=BUSY)
            await self.stop(member, graceful=True, keep=True)
            member = await self._relaunch(member, shell, fresh=request.fresh)
        return await member.wait_until_joined(request.wait)

    async def stop(self, member: ManagedAgent, *, graceful: bool, keep: bool = False) -> None:
        """Returns once the agent has ended. Without `keep` it is given up for good, even if it had stopped before."""
        await member.stop(graceful=graceful, keep=keep)
        await member.ended.wait()
        if member.record.state == "stopped" and not keep:
            member.record = replace(member.record, keep=False)
            await member.release(self._client)
            self._drop(member)

    async def stop_all(self) -> None:
        """Stops every agent, also those that are being enrolled, and refuses every later launch."""
        self._ending = True
        while self._enrolling:
            await self._enrolment_ended.wait()
        await asyncio.gather(*(self.stop(member, graceful=True, keep=True) for member in self.members.values()))

    def _check_not_ending(self) -> None:
        if self._ending:
            raise CotalError("This manager is ending: start it again with `cotal supervise`.", "unavailable")

    async def _spawn(self, caller: Principal, request: SpawnRequest) -> ManagedAgent:
        runtime_name, window = self._choose_runtime(caller, request)
        runtime = self._runtime(runtime_name, window)
        plan = await asyncio.to_thread(authorize_spawn, self.root, caller, request, self.shell(caller, request.shell))
        await runtime.check()
        exact_name = bool(request.operator and request.operator.exact_name)
        applicant = replace(plan.applicant, parent=caller.id, lasting=request.lasting, exact_name=exact_name)
        takes_name = request.lasting and not (request.fresh or plan.request.resume)
        if takes_name and (stopped := await asyncio.to_thread(stopped_namesake, self._space, plan.request)):
            if resumed := await self._resume_in_place_of(caller, request, plan, stopped):
                return resumed
            applicant = replace(applicant, lasting=False)  # so it gets a numbered name
        async with self._enrolment(plan, applicant) as (record, login):
            record = replace(
                record,
                runtime=runtime_name,
                window=window,
                request_key=request.key,
                request_digest=_digest(request),
                in_run=caller.kind == "run",
            )
            member = self._add(record)
        await self._start(member, plan, login, runtime if not request.operator or request.operator.window else None)
        return member

    async def _resume_in_place_of(
        self, caller: Principal, request: SpawnRequest, plan: LaunchPlan, stopped: AgentRecord
    ) -> ManagedAgent | None:
        """Keeps a spawn from dropping a stopped agent's conversation.

        A person is asked to choose. A peer cannot, so it gets that agent back if it started it in the same way.
        """
        if is_owner(caller):
            name = shell_quote(stopped.name)
            otherwise = "add --fresh to start anew" if request.operator else f"give it up with `cotal stop {name}`"
            raise CotalError(
                f"{name} is stopped, and still has its conversation: go on with `cotal resume {name}`, or {otherwise}.",
                "conflict",
            )
        same = (stopped.parent, stopped.request_digest) == (caller.id, _digest(request))
        if same and stopped.terminal in self.members and stopped.launch and stopped.launch.has_persona(plan.request):
            async with self.locked(stopped.id) as member:
                return None if member.live else await self._relaunch(member, plan.environ, fresh=False)
        return None

    async def _relaunch(self, old: ManagedAgent, shell: Shell, *, fresh: bool) -> ManagedAgent:
        await old.ended.wait()
        await old.presence()
        before = old.record
        plan = await asyncio.to_thread(plan_resume, before, shell, fresh=fresh)
        entry = await self._client.directory.by_id(before.id)
        if entry is None or entry.retired:
            await self.stop(old, graceful=False)
            raise CotalError(f"The name {before.name} has gone to another agent: start it anew.", "not-found")
        applicant = replace(plan.applicant, resume=entry.id, parent=entry.parent, rights=entry.rights)
        async with self._enrolment(plan, applicant) as (record, login):
            if before.unfinished and plan.request.resume:
                await self._tell_to_carry_on(before.id)
            member = self._add(record.succeeding(before))
        await self._start(member, plan, login)
        await self._reopen_window(member)
        return member

    @contextlib.asynccontextmanager
    async def _enrolment(self, plan: LaunchPlan, applicant: Applicant) -> AsyncIterator[tuple[AgentRecord, Login]]:
        """Enrols an agent, and holds its place in the team until the block ends. The block must add the member."""
        limit = (await asyncio.to_thread(load_config, self.root)).max_agents()
        self._check_not_ending()
        if self._enrolling + sum(member.live for member in self.members.values()) >= limit:
            raise CotalError(
                f"This manager is at its limit of {plural(limit, 'agent')}: stop one, "
                "or have the operator raise spawn.maxAgents in config.json.",
                "resource-exhausted",
            )
        self._enrolling += 1
        try:
            yield await enrol(self._client, plan, replace(applicant, hold=True))
        finally:
            self._enrolling -= 1
            self._enrolment_ended.notify()

    async def _start(
        self, member: ManagedAgent, plan: LaunchPlan, login: Login, runtime: Runtime | None = None
    ) -> None:
        """Runs an enrolled agent, in a window of `runtime` if one is given. A failure undoes the whole launch."""
        record = member.record
        member.shell = plan.environ
        try:
            try:
                launch = await member.prepare(plan, login)
                member.pid = await self._terminals.start(record.terminal, launch.argv, launch.env, member.record.cwd)
            finally:
                self._nursery.start(member.watch(self._drop))
            if not member.live:  # it was stopped before it had a terminal
                await member.stop(graceful=False)
            if runtime:
                await runtime.open(record.name, window_command(member.terminal))
        except Exception:
            await self.stop(member, graceful=False, keep=record.keep)
            await member.clean_up(launch_failed=True)
            raise
        log.info("Started %s for %s", record.name, record.parent)

    def _choose_runtime(self, caller: Principal, request: SpawnRequest) -> tuple[str, dict[str, str]]:
        """Returns a runtime and its variables: the request's choice, else the parent's, else the default."""
        if request.operator and request.operator.runtime:
            variables = find_runtime(request.operator.runtime).variables
            return request.operator.runtime, {name: request.operator.session.get(name, "") for name in variables}
        if request.runtime:
            return request.runtime, {}
        parent = self._live_member(caller.id)
        return (parent.record.runtime, parent.record.window) if parent else (self._default_runtime, {})

    def shell(self, caller: Principal, key: str | None) -> Shell:
        """Returns the environment to launch from: the one shared under `key`, else the caller's, else our own."""
        if key and key in self._shells:
            return self._shells[key]
        asker = (caller.parent or "") if caller.kind == "run" else caller.id
        if member := self._live_member(asker):
            return member.shell or recover_shell(member.record, member.pid)
        launcher = foreground_pid(self._space, asker)
        return (environment_of(launcher) if launcher else None) or os.environ

    def command_environment(self, owner: Principal, key: str | None) -> Shell:
        """Returns a workflow command's variables, from the shell that `owner` would launch from. This blocks."""
        settings = load_config(self.root).settings("", "none")
        return for_command(self.shell(owner, key), settings.pass_env, settings.inherit)

    def _live_member(self, agent: str) -> ManagedAgent | None:
        return next((member for member in self.members.values() if member.record.id == agent and member.live), None)

    def _runtime(self, name: str, window: dict[str, str]) -> Runtime:
        return find_runtime(name)(self._space, {**os.environ, **window})

    async def _reopen_window(self, member: ManagedAgent) -> None:
        """Opens a window where the last one was, or anywhere. It is only a view, so the agent can do without."""
        record = member.record
        for window in (record.window, {}):
            with contextlib.suppress(CotalError):
                return await self._runtime(record.runtime, window).open(record.name, window_command(member.terminal))
        return log.warning("%s is back without a window in %s", record.name, record.runtime)

    async def _tell_to_carry_on(self, agent: str) -> None:
        directory = self._client.directory
        try:
            outbox = Outbox(self._client, await directory.me())
            await outbox.dm(await directory.addressee(agent), carry_on_text("a restart"))
        except CotalError as error:
            log.warning("%s was not told to carry on: %s", agent, error)

    def _add(self, record: AgentRecord) -> ManagedAgent:
        member = ManagedAgent(record, self._records, self._client, self._terminals[record.terminal])
        self.members[record.terminal] = member
        return member

    def _drop(self, member: ManagedAgent) -> None:
        if self.members.get(member.record.terminal) is member:  # and not its successor, which has the same terminal
            del self.members[member.record.terminal]
            member.forget()


def _repeats(member: ManagedAgent, caller: Principal, request: SpawnRequest) -> bool:
    """Tells whether a request means this agent: by its key, or because it is stuck starting, as a copy would be."""
    record = member.record
    if caller.kind == "run":  # its keys are its own whatever id it has had, and hold for a stopped agent too
        return request.key is not None and record.request_key == request.key
    if record.parent != caller.id or not member.live:
        return False
    if request.key:
        return record.request_key == request.key
    return member.overdue and record.state == "starting" and record.request_digest == _digest(request)


def _digest(request: SpawnRequest) -> str:
    return digest(repr(replace(request, wait=1, shell=None)), 32)
