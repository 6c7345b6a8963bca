import subprocess

import pytest

from cotal.system.programs import HOME_VARIABLE
from cotal.workspace.project import find_root


@pytest.fixture
def top(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path))
    monkeypatch.setenv("COTAL_HOME", str(tmp_path / "state" / ".cotal"))
    return tmp_path.resolve()


def made(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def git(folder, *argv):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *map(str, argv)], cwd=folder, check=True, capture_output=True)


def repository(folder):
    git(made(folder), "init")
    git(folder, "commit", "--allow-empty", "-m", "Start")
    return folder


def test_the_nearest_project_upward_wins(top):
    made(top / "outer" / ".cotal")
    made(top / "outer" / "inner" / ".cotal")
    assert find_root(made(top / "outer" / "inner" / "src")) == top / "outer" / "inner"
    assert find_root(made(top / "outer" / "docs")) == top / "outer"


def test_the_machines_own_state_is_not_a_project(top):
    made(top / ".cotal")
    made(top / "state" / ".cotal")
    start = made(top / "state" / "notes")
    assert find_root(start) == start


@pytest.mark.parametrize("place", ["beside it", "main répo/.cotal/worktrees/worker"])
def test_a_linked_worktree_belongs_to_the_main_project(top, place):
    main, tree = repository(top / "main répo"), top / place
    made(main / ".cotal")
    made(main / "service" / ".cotal")
    git(main, "worktree", "add", "--detach", tree)
    made(tree / ".cotal")  # as when the project commits its personas
    assert find_root(tree) == main
    assert find_root(made(tree / "only" / "here")) == main
    assert find_root(made(tree / "service" / "src")) == main / "service"


def test_a_worktree_of_a_bare_repository_is_its_own_project(top):
    git(top, "clone", "--bare", repository(top / "origin"), "bare.git")
    git(top / "bare.git", "worktree", "add", "--detach", top / "tree")
    assert find_root(top / "tree") == top / "tree"


def test_a_worktree_whose_repository_is_gone_is_an_ordinary_folder(top):
    main = repository(top / "main")
    git(main, "worktree", "add", "--detach", top / "tree")
    main.rename(top / "moved")
    assert find_root(top / "tree") == top / "tree"
