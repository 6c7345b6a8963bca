"""Worktrees and landing with git's own Windows port: drive letters, a disk that ignores case, CRLF and cmd.exe."""

import subprocess

import pytest

from tests.features.landing.project import Project
from tests.rig.standin import standin_space


@pytest.fixture(scope="module")
def shared_project():
    with standin_space() as space:
        project = Project(space)
        project.git("config", "--global", "core.autocrlf", "true")  # as Git for Windows is installed
        yield project


@pytest.fixture
def project(shared_project, monkeypatch):
    shared_project.space.home.enter(monkeypatch)
    yield shared_project
    shared_project.reset()


def test_an_agent_gets_a_tree_that_is_set_up_and_its_work_lands_after_a_check(project):
    space, git = project.space, project.git
    setup, check = 'echo %COTAL_BRANCH%>"%COTAL_WORKTREE%\\.env"', "if exist bad (echo it is bad & exit 3)"
    project.configure(worktree={"setup": setup}, land={"check": check})
    good = project.agent("good", {"src/app.txt": "first\r\nseñor\r\n"})
    other, bad = project.tree("other", {"src/ü.txt": "x\r\n"}), project.tree("bad", {"bad": ""})
    assert (git.tree(good) / ".env").read_text() == f"cotal/{good}\n"
    done = space.run("land", good, other, bad)
    assert done.stdout.count("landed on main") == 2 and "it is bad" in done.stdout, done.stdout + done.stderr
    assert (project.root / "src/app.txt").read_bytes() == "first\r\nseñor\r\n".encode()
    assert git("ls-files", "--eol", "src/app.txt").split()[:2] == ["i/lf", "w/crlf"]
    assert (project.root / "src/ü.txt").exists() and git("status", "--porcelain") == ""
    assert len(git("worktree", "list").splitlines()) == 4


def test_a_conflict_names_its_file(project):
    ours, theirs = (project.tree(stem, {"src/app.txt": f"{stem}\r\n"}) for stem in ("ours", "theirs"))
    assert f"{theirs} conflicts with main in src/app.txt" in project.space.run("land", ours, theirs).stdout


def test_a_change_of_case_lands_and_a_file_in_another_case_is_not_overwritten(project):
    space, git = project.space, project.git
    renamer, adder = project.tree("renamer"), project.tree("adder", {"Plan.md": "theirs"})
    git("mv", "src/app.txt", "src/App.txt", cwd=git.tree(renamer))
    git("commit", "-m", "Rename", cwd=git.tree(renamer))
    project.write(project.root, {"plan.md": "mine"})
    done = space.run("land", renamer, adder)
    assert project.files_on() == {"src/App.txt"} and "commit, stash or move that" in done.stdout
    assert (project.root / "plan.md").read_text() == "mine"


def test_a_branch_whose_name_differs_only_in_case_is_not_taken_over(project):
    persona = project.space.persona("twin")
    project.git("branch", f"cotal/{persona.upper()}")
    assert "is taken" in project.space.refused("start", persona, "--worktree")
    assert not project.git.tree(persona).exists()


def test_a_branch_that_cmd_would_read_as_a_command_is_refused(project):
    persona = project.space.persona("worker")
    assert "as a command" in project.space.refused("start", persona, "--worktree", "--branch", "a&calc")
    assert not project.git.has(persona)


def test_a_tree_is_kept_while_it_is_edited_or_in_use_and_can_be_restored(project):
    space, git = project.space, project.git
    path = git.tree(name := project.tree("worker"))
    assert (path / "src/app.txt").read_bytes() == b"first\r\n"
    (path / "src/app.txt").write_bytes(b"edited\r\n")
    assert "uncommitted changes (src/app.txt)" in prune(space, name)
    git("checkout", ".", cwd=path)
    (path / "src/app.txt").touch()
    with subprocess.Popen(["cmd"], cwd=path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.read(1)
        assert "could not be removed" in prune(space, name)
        shell.communicate(b"exit\r\n")
    assert git("status", "--porcelain", cwd=path) == ""
    prune(space, name)
    assert not git.has(name)
    space.cotal("worktrees", "--restore", name)
    assert git("status", "--porcelain", cwd=path) == "" and path.as_posix() + " " in git("worktree", "list")


def prune(space, name):
    done = space.run("worktrees", "--prune", name)
    return done.stdout + done.stderr
