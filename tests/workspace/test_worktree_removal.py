import pytest

from cotal.wire.errors import CotalError
from cotal.workspace import worktree_removal
from cotal.workspace.git import Git, Repository


def test_a_tree_that_another_caller_has_just_restored_is_not_found(home):
    Git(home.project)("init")
    with pytest.raises(CotalError, match="restored meanwhile") as refusal:
        worktree_removal.restore(Repository.of(home.project), "ann")
    assert refusal.value.code == "not-found"
