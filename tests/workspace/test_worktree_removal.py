from unittest.mock import Mock

import pytest

from cotal.wire.errors import CotalError
from cotal.workspace import worktree_removal
from cotal.workspace.git import Git, Repository
from cotal.workspace.worktrees import TreeRecord
from tests.rig import git as rig


def test_a_tree_that_another_caller_has_just_restored_is_not_found(home):
    Git(home.project)("init")
    with pytest.raises(CotalError, match="restored meanwhile") as refusal:
        worktree_removal.restore(Repository.of(home.project), "ann")
    assert refusal.value.code == "not-found"


def test_a_tree_that_could_not_be_read_is_not_listed_as_removed(home, monkeypatch):
    git = rig.Repository(home)
    git("worktree", "add", "-b", "ann", str(git.tree("ann")))
    repository = Repository.of(home.project)
    monkeypatch.setattr(worktree_removal, "_Contents", Mock(side_effect=CotalError("git failed.")))
    with pytest.raises(CotalError, match="git failed"):
        worktree_removal.remove(repository, TreeRecord(name="ann", branch="ann"), force=True)
    assert git.tree("ann").exists() and not worktree_removal.restorable(repository)
    assert not git("for-each-ref", "refs/cotal")
