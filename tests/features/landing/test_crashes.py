"""The daemon is killed at each stage of a landing, by a `git` on its PATH that passes everything else on."""

import shutil

import pytest

from tests.features.landing.project import Project
from tests.manager.screens import is_live
from tests.rig.home import Home
from tests.rig.space import Space, eventually

# The words of the git command before or after which the daemon dies.
STAGES = [
    ("before", "merge-recursive"),
    ("after", "commit-tree"),
    ("after", "worktree add"),
    ("after", "in-the-check"),
    ("before", "worktree remove"),
    ("before", "update-ref"),
    ("before", "read-tree -m"),
    ("after", "read-tree -m"),
    ("after", "update-ref"),
]
GIT = """#!/bin/sh
die() {{ rm {trap}; kill -9 "$daemon"; }}
test -e {trap} && read -r daemon when words < {trap} && case "$*" in *"$words"*) ;; *) when= ;; esac
test "$when" = before && die && exit 1
{git} "$@"; status=$?
test "$when" = after && die
exit $status
"""
CHECK = 'git rev-parse in-the-check; test ! -e bad && git rev-parse HEAD >> "$COTAL_PROJECT/../passed"'


@pytest.fixture(scope="module")
def trapped():
    with Home() as home:
        trap = home.root / "trap"
        home.write(home.root / "bin/git", GIT.format(trap=trap, git=shutil.which("git"))).chmod(0o755)
        home.env["PATH"] = f"{home.root / 'bin'}:{home.env['PATH']}"
        with Space(home) as space:
            yield Project(space), trap


@pytest.mark.parametrize("squash", [True, pytest.param(False, marks=pytest.mark.long)])
@pytest.mark.parametrize(("when", "words"), STAGES)
async def test_the_target_only_ever_holds_commits_that_passed(trapped, monkeypatch, when, words, squash):
    project, trap = trapped
    space, git = project.space, project.git
    space.home.enter(monkeypatch)
    stem = space.unique("round")
    names = [
        project.tree("good", {f"{stem}a": "x"}),
        project.tree("bad", {"bad": stem}),
        project.tree("good", {f"{stem}b": "x"}),
    ]
    before, moves = git("rev-parse", "main"), len(git("reflog", "main").splitlines())
    project.write(project.root, {"src/app.txt": stem})
    trap.write_text(f"{space.pids['daemon']} {when} {words}\n")
    terminal = space.home.terminal("cotal", "land", *names, "--check", CHECK, *(["--squash"] if squash else []))
    await eventually(lambda: not is_live(space.pids["daemon"]))
    assert not trap.exists()
    terminal.close()
    space.up()

    await eventually(lambda: [one["state"] for one in space.json("land")[-3:]] == ["landed", "red", "landed"])
    held = git("reflog", "--format=%H", "main").split()[:-moves]
    assert len(held) == 2 and set(held) <= set((project.root.parent / "passed").read_text().split())
    assert git("log", "--no-merges", "--format=%s", f"{before}..main").count("Write") == 2
    assert git("status", "--porcelain") == "M src/app.txt" and (project.root / "src/app.txt").read_text() == stem
    assert "_landing" not in git("worktree", "list") and not list(project.root.glob(".git/**/*.lock"))
