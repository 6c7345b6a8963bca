"""Keeps track of the worktrees of a manager's projects, and of who works in each."""

import asyncio
import contextlib
import time
from pathlib import Path

from msgspec import Struct

from cotal.features.landing.contract import Tree
from cotal.features.landing.notices import Notices
from cotal.features.landing.survey import Survey
from cotal.manager.team import Team
from cotal.mesh.client import Client
from cotal.mesh.directory import presence_of
from cotal.mesh.feed import follow
from cotal.mesh.managers import Managers
from cotal.mesh.nursery import log
from cotal.mesh.streams import Record
from cotal.system.folder_watch import FolderWatch
from cotal.system.process_tree import working_folder
from cotal.wire.errors import CotalError
from cotal.wire.names import MANAGER_ID, did_you_mean, digest, name_key, quote
from cotal.wire.presence import Presence
from cotal.wire.subjects import Stream
from cotal.workspace import worktree_removal, worktrees
from cotal.workspace.git import Repository, is_repository
from cotal.workspace.worktrees import TreeRecord, Worktree

_REST_SECONDS = 1  # between two looks for conflicts, at the least
_REST_FACTOR = 5  # times as long as the look took


class FoundTree(Struct, frozen=True):
    survey: Survey
    record: TreeRecord

    @property
    def repository(self) -> Repository:
        return self.survey.repository

    @property
    def place(self) -> Worktree:
        return self.record.place(self.repository)


class ProjectTrees:
    def __init__(self, client: Client, team: Team, scratch: Path, notices: Notices) -> None:
        self._client = client
        self._team = team
        self._scratch = scratch
        self._notices = notices
        self._watch = FolderWatch()
        self._surveys: dict[str, Survey] = {}
        self._changed = asyncio.Event()

    async def _projects(self) -> list[Survey]:
        """Lists the manager's own project, and any other in which it has given an agent a tree."""
        trees = [tree for member in self._team.members.values() if (tree := member.record.worktree)]
        for root in dict.fromkeys([str(self._team.root), *(tree.root for tree in trees)]):
            if root not in self._surveys and is_repository(Path(root)) and Path(root).is_dir():
                repository = await asyncio.to_thread(Repository.of, root)
                self._surveys.setdefault(root, Survey(repository, self._watch, self._scratch / digest(root)))
        return [survey for survey in self._surveys.values() if survey.repository.common.is_dir()]

    async def rows(self) -> list[Tree]:
        self._changed.set()
        return [row for survey in await self._projects() for _, row in await asyncio.to_thread(survey.trees)]

    async def find(self, name: str) -> FoundTree:
        """Finds a tree by its agent's name or id, or else by its own name or branch."""
        trees = [
            FoundTree(survey, record)
            for survey in await self._projects()
            for record in (await asyncio.to_thread(worktrees.load_records, survey.repository)).values()
        ]
        member = None
        with contextlib.suppress(CotalError):
            member = self._team.find(name)
        given = member.record.worktree if member else None
        matches = [found for found in trees if given and found.place.path == given.path]
        matches += [found for found in trees if name_key(found.record.name) == name_key(name)]
        matches += [
            found for found in trees if name in (found.record.branch, found.record.agent, str(found.place.path))
        ]
        if matches:
            return matches[0]
        if member and not given:
            raise CotalError(f"{member.record.name} has no worktree: start it with --worktree.", "not-found")
        hint = did_you_mean(name, [found.record.name for found in trees]) or " See `cotal worktrees`."
        raise CotalError(f"There is no worktree {quote(name)}.{hint}", "not-found")

    async def restore(self, name: str) -> Tree:
        await self._projects()
        names = []
        for survey in self._surveys.values():
            names += (removed := worktree_removal.restorable(survey.repository))
            if found := next((other for other in removed if name_key(other) == name_key(name)), None):
                await asyncio.to_thread(worktree_removal.restore, survey.repository, found)
                return next(row for _, row in await asyncio.to_thread(survey.trees) if row.name == found)
        hint = f"these can be: {', '.join(names)}" if names else "none has been removed lately"
        raise CotalError(f"No worktree {quote(name)} can be restored: {hint}.", "not-found")

    def agent_in(self, tree: Worktree) -> str | None:
        """Returns the id of the latest of this manager's agents that was given a tree."""
        records = (member.record for member in reversed(self._team.members.values()))
        return next((one.id for one in records if one.worktree and one.worktree.path == tree.path), None)

    async def user_of(self, found: FoundTree) -> str | None:
        """Names somebody who works in a tree, or is about to."""
        tree, preparing_for = found.place, found.record.agent if found.record.ready_at is None else None
        for record in [member.record for member in self._team.members.values() if member.record.state != "stopped"]:
            if Path(record.cwd).is_relative_to(tree.path) or record.id == preparing_for:
                return record.name
        for row in await self._client.directory.roster():  # it may run in a person's terminal, or under another manager
            present = row.status != "offline" and row.presence and _works_in(row.presence, tree)
            if present or (row.entry.id == preparing_for and row.entry.key):
                return row.entry.name
        return None

    async def run(self) -> None:
        """Looks for new conflicts whenever the presence of an agent with a tree, or a file in a tree, changes."""

        async def on_presence(stored: Record) -> None:
            if (presence := presence_of(stored)) and "branch" in presence.card.meta:
                self._changed.set()

        def on_files() -> None:
            self._watch.read_news()
            self._changed.set()

        loop, descriptor = asyncio.get_running_loop(), self._watch.descriptor
        with contextlib.closing(self._watch), contextlib.ExitStack() as stack:
            if descriptor is not None:
                loop.add_reader(descriptor, on_files)
                stack.callback(loop.remove_reader, descriptor)
            async with follow(self._client.link, [Stream.PRESENCE], on_presence):
                await self._tidy()
                while await self._changed.wait():
                    self._changed.clear()
                    began = time.monotonic()
                    try:
                        await self._warn_of_conflicts()
                    except (CotalError, OSError) as error:
                        log.info("Could not look for conflicts between worktrees: %s", error)
                    await asyncio.sleep(max(_REST_SECONDS, (time.monotonic() - began) * _REST_FACTOR))

    async def _tidy(self) -> None:
        """Hides the trees that an earlier version made, and lets go of those that were removed long ago."""
        with contextlib.suppress(CotalError, OSError):  # whoever next asks about a tree is told
            for survey in await self._projects():
                if (survey.repository.root / worktrees.FOLDER).is_dir():
                    await asyncio.to_thread(worktrees.hide, survey.repository, worktrees.FOLDER)
                await asyncio.to_thread(worktree_removal.expire, survey.repository)

    async def _warn_of_conflicts(self) -> None:
        online = {row.entry.id: row for row in await self._client.directory.roster() if row.status != "offline"}
        if not any(row.presence and "branch" in row.presence.card.meta for row in online.values()):
            return
        me, managers = self._client.link.id, {one.id for one in await Managers(self._client).instances()}
        # One in a person's terminal has no manager, so the daemon's tells it.
        ours = {
            id
            for id, row in online.items()
            if (row.entry.held_by if row.entry.held_by in managers else MANAGER_ID) == me
        }
        for survey in await self._projects():
            trees = await asyncio.to_thread(survey.trees)
            agents = {row.name: record.agent or self.agent_in(record.place(survey.repository)) for record, row in trees}
            workers = {name: online[agent].entry for name, agent in agents.items() if agent in online}
            await self._notices.warn_of_conflicts(str(survey.repository.root), [row for _, row in trees], workers, ours)


def _works_in(presence: Presence, tree: Worktree) -> bool:
    """Tells whether a peer was given the tree, or its host was started from a shell that stood there."""
    folder = presence.host_pid and working_folder(presence.host_pid)  # the agent's word, or another machine's pid
    if folder and folder.is_relative_to(tree.path.resolve()):
        return True
    return presence.card.meta.get("branch") == tree.branch
