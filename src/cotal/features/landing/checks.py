"""Runs a project's check on a commit, in a tree that is made for that one run."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import digest
from cotal.workspace import worktrees
from cotal.workspace.config import load_config
from cotal.workspace.git import Repository, fill_submodules, without_git_location
from cotal.workspace.shell import ShellFailure, run_shell
from cotal.workspace.worktrees import TreeRecord


class Checker:
    def __init__(self, repository: Repository, manager_id: str) -> None:
        self._repository = repository
        self._name = f"{worktrees.SCRATCH}-{digest(manager_id)}"

    async def run(self, command: str, commit: str, branch: str, environ: Mapping[str, str]) -> ShellFailure | None:
        """Returns how the set-up or the check failed, or None. Raises if neither could be tried."""
        repository = self._repository
        wanted = await asyncio.to_thread(lambda: load_config(repository.root).worktree(None, None))
        record = TreeRecord(name=self._name, branch=branch, folder=wanted.folder or worktrees.FOLDER)
        path = record.place(repository).path
        env = without_git_location(environ) | worktrees.variables(repository, record)
        try:
            await asyncio.to_thread(self._make_tree, record, commit)
            if wanted.setup and (failure := await run_shell(wanted.setup, path, limits.SETUP_SECONDS, env=env)):
                return ShellFailure(f"was not run, as worktree.setup {failure.problem}", failure.output)
            (path / repository.inside).mkdir(parents=True, exist_ok=True)
            return await run_shell(command, path / repository.inside, limits.CHECK_SECONDS, env=env)
        finally:
            await asyncio.to_thread(self.clean_up)

    def _make_tree(self, record: TreeRecord, commit: str) -> None:
        repository, path = self._repository, record.place(self._repository).path
        self.clean_up()
        with repository.changing() as git:
            worktrees.hide(repository, record.folder)
            whole = git.without_hooks().using("core.sparseCheckout=false")
            whole("worktree", "add", "--quiet", "--force", "--detach", str(path), commit)
        # An agent that has moved a submodule on may have the only copy of its commit.
        fill_submodules(repository.git.at(path), [repository.top, *self._checkouts(ours=False)])

    def clean_up(self) -> None:
        """Deletes the tree, or one that a crash left. This blocks."""
        with self._repository.changing() as git:
            for path in self._checkouts(ours=True):
                try:
                    git("worktree", "remove", "--force", "--force", str(path))
                except CotalError:  # a build has left folders that cannot be written to, as Go's does
                    worktrees.delete_folder(path)
                    git.attempt("worktree", "remove", "--force", "--force", str(path))

    def _checkouts(self, *, ours: bool) -> list[Path]:
        return [one.path for one in self._repository.checkouts() if (one.path.name == self._name) == ours]
