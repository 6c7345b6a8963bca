"""The steps that every launched agent goes through, under a manager or in a person's terminal.

    enrol       the registry gives it a name and a credential
    prepare     its worktree, launch folder and command line are made, and its record is written
    (it runs)   in the terminal holder, or as a child of `cotal spawn`
    clean_up    its launch folder goes, with its key, and a tmux server that it started stops naming it
    release     its credential is revoked
    forget      its record goes, unless it is kept to be resumed

Each step after `prepare` can be repeated, so whoever runs them may be killed at any point.
"""

import asyncio
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from cotal.features.tasks.contract import ADD_PROMPT, FirstPrompt
from cotal.hosts.environment import MACHINE
from cotal.hosts.host import Launch
from cotal.hosts.spawning import LaunchPlan, build_launch, make_launch_folder
from cotal.manager.records import AgentRecord, Records, SavedLaunch
from cotal.mesh.client import Client
from cotal.mesh.nursery import first_of, log
from cotal.system.marks import HOST_MARKS
from cotal.wire import registry
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.manager import State
from cotal.wire.names import name_key
from cotal.wire.text import for_terminal
from cotal.workspace import worktree_removal, worktrees


async def enrol(client: Client, plan: LaunchPlan, applicant: registry.Applicant) -> tuple[AgentRecord, Login]:
    """Enrols an agent, and returns its record and its login. Nothing is written to disk yet.

    Its prompt becomes a task, so that whoever gave it hears how it ends.
    """
    entry, login = await client.enrol(applicant)
    if (prompt := plan.request.prompt) and prompt.strip():
        try:
            await client.call(ADD_PROMPT, FirstPrompt(agent=entry.id, text=for_terminal(prompt)))
        except CotalError as error:  # the host is given its prompt in any case
            log.warning("The prompt of %s is not on the board: %s", entry.name, error)
    spec, launch = plan.spec, SavedLaunch.of(plan.request)
    record = AgentRecord.of(entry, spec.host, spec.cwd)
    return replace(record, launch=launch, model=spec.model, variant=spec.variant, withheld=plan.withheld), login


def _identifies_agent(variable: str) -> bool:
    is_ours = variable.startswith("COTAL_") and not any(fnmatchcase(variable, pattern) for pattern in MACHINE)
    return is_ours or variable in HOST_MARKS


class LaunchedAgent:
    def __init__(self, record: AgentRecord, records: Records) -> None:
        self.record = record
        self._records = records
        self._stop_requested = asyncio.Event()

    async def prepare(self, plan: LaunchPlan, login: Login) -> Launch:
        """Makes what the agent needs to run. Whether or not this fails, the caller owes the steps that follow it."""
        if wanted := plan.request.worktree:
            record = self.record
            providing = worktrees.provide(
                wanted,
                name_key(record.name),
                record.cwd,
                lasting=record.lasting,
                environ=plan.environ,
                agent_id=record.id,
                parent_id=record.parent,
            )
            tree, cwd = await first_of(providing, self._fail_when_stopped())
            self.record = replace(self.record.in_worktree(tree), cwd=cwd)
        folder = make_launch_folder()
        self.record = record = replace(self.record, folder=folder)
        spec = replace(plan.spec, cwd=record.cwd, folder=folder)
        launch = await asyncio.to_thread(build_launch, replace(plan, spec=spec), login, record.name, record.worktree)
        await asyncio.to_thread(self._records.save, self.record)
        return launch

    async def _fail_when_stopped(self) -> NoReturn:
        await self._stop_requested.wait()
        raise CotalError(f"{self.record.name} was stopped during its set-up.", "failed-precondition", "executed")

    def become(self, state: State, *, keep: bool) -> None:
        """Records a new state, and whether the agent is to be resumable when it ends."""
        self.record = replace(self.record, state=state, keep=keep)
        try:
            self._records.save(self.record)
        except CotalError as error:  # a full disk must not keep an agent from being stopped
            log.error("%s", error)

    async def clean_up(self, *, launch_failed: bool) -> None:
        """Deletes the launch folder. After a failed launch, a worktree that was made for it goes too, if untouched."""
        from cotal.system.process_tree import unset_in_tmux_servers  # not before the host starts: psutil is slow

        await asyncio.to_thread(unset_in_tmux_servers, self._is_own_environment, _identifies_agent)
        self.record.delete_folder()
        if launch_failed:
            await asyncio.to_thread(worktree_removal.take_back, self.record.worktree)

    def _is_own_environment(self, environment: dict[str, str]) -> bool:
        return str(Path(environment.get("COTAL_CREDS", "")).parent) == self.record.folder

    async def release(self, client: Client) -> None:
        """Revokes the credential. A lasting name keeps its mail without being held, so its persona can start again."""
        record = self.record
        resumable = record.keep and not record.lasting
        await client.call(registry.RELEASE, registry.Release(id=record.id, key=record.public_key, resumable=resumable))

    def forget(self) -> None:
        self._records.remove(self.record)
