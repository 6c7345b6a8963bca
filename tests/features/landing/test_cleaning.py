import shutil
import subprocess
import time

import pytest

from cotal.workspace import worktree_removal
from cotal.workspace.git import Repository

pytestmark = pytest.mark.slow

# Each is run in the tree, and leaves work that is nowhere else.
HIDDEN_WORK = {
    "under review": ('echo $1 > w; git add w; git commit -m W; git -C "$0" switch --detach "$1"', "no other branch"),
    "nested worktree": ("git worktree add -b nested scratch/inner; echo w > scratch/inner/w", "inside it"),
    "nested repository": ("git init node_modules/x; cd node_modules/x; git commit --allow-empty -m W", "nowhere else"),
    "edit in a nested clone": ('git clone "$0" build/copy; echo w >> build/copy/src/app.txt', "uncommitted"),
    "ignored notes": ("mkdir notes; echo w > notes/plan.md", "notes/plan.md"),
    "folder that ignores itself": ("mkdir mine; echo '*' > mine/.gitignore; echo w > mine/w", "mine/w"),
    "sources beside a venv": ("mkdir tool; cd tool; touch pyvenv.cfg mine.py; echo '*' > .gitignore", "tool/mine.py"),
    "cache that is not ignored": ("mkdir data; touch data/CACHEDIR.TAG data/mine.csv", "data/mine.csv"),
    "edit to the set-up's file": ("echo MORE=1 >> .env", ".env"),
    "assume-unchanged": ("git update-index --assume-unchanged src/app.txt; echo w >> src/app.txt", "src/app.txt"),
    "skip-worktree": ("git update-index --skip-worktree src/app.txt; echo w >> src/app.txt", "src/app.txt"),
    "only staged": ("echo w >> src/app.txt; git add src; git show HEAD:src/app.txt > src/app.txt", "src/app.txt"),
    "left on no branch": ("git switch --detach; echo $1 > w; git add w; git commit -m W; git switch -", "no branch"),
    "added and deleted": ("echo $1 > w; git add w; git commit -m W; git rm w; git commit -m Gone", "no other branch"),
    "rebase": ("GIT_SEQUENCE_EDITOR='echo break >' git rebase -i HEAD", "a rebase in progress"),
    "locked": ("git worktree lock .", "a lock"),
}


def shell(project, name, script):
    command = ["sh", "-ec", script, project.root, f"cotal/{name}"]
    subprocess.run(command, cwd=project.git.tree(name), env=project.space.home.env, check=True, capture_output=True)


def test_a_tree_is_kept_however_git_hides_its_work(project):
    names = {kind: project.tree("hider", setup="echo KEY=1 > .env") for kind in HIDDEN_WORK}
    for kind, (script, _) in HIDDEN_WORK.items():
        shell(project, names[kind], script)
    done = project.space.run("worktrees", "--prune")
    assert (done.returncode, done.stdout) == (0, "")
    for kind, (_, cause) in HIDDEN_WORK.items():
        (line,) = [line for line in done.stderr.splitlines() if f"/{names[kind]} is kept" in line]
        assert cause in line, kind
    assert "no other branch" in project.space.refused("stop", names["under review"], "--clean")


def test_what_was_merged_or_built_goes_and_can_be_restored(project):
    space, git = project.space, project.git
    built = project.tree("built", setup="echo KEY=1 > .env; echo x > from-setup; echo x >> src/app.txt")
    project.write(git.tree(built), {"node_modules/a/index.js": "x", "build/app.o": "x", "src/__pycache__/a.pyc": "x"})
    project.write(git.tree(built), {".venv/pyvenv.cfg": "", ".venv/.gitignore": "*", ".venv/lib/a.py": "x"})
    squashed = project.tree("squashed", {"a.txt": "one\n"})
    tip = project.commit(git.tree(squashed), {"a.txt": "two\n"})
    git("merge", "--squash", f"cotal/{squashed}")
    git("commit", "-m", "Squashed by hand")
    project.commit(project.root, {"a.txt": "changed since\n"})
    running, open_work = project.agent("running"), project.tree("open", {"b.txt": "x"})

    done = space.run("worktrees", "--prune")
    assert f"{running} works in it" in done.stderr and set(project.rows()) == {running, open_work}
    assert not (git.has(built) or git.has(squashed))
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "--prune=now")
    space.cotal("worktrees", "--restore", built, squashed)
    assert git("rev-parse", f"cotal/{squashed}") == tip and git("status", "--porcelain", cwd=git.tree(squashed)) == ""
    assert (git.tree(built) / "build/app.o").exists() and (git.tree(built) / "src/app.txt").read_text() == "first\nx\n"
    assert not (git.tree(built) / "node_modules").exists()
    assert len({row["number"] for row in project.rows().values()}) == 4

    space.cotal("stop", "--all", "--clean")
    assert set(project.rows()) == {open_work}


def test_a_forced_removal_can_be_undone_for_thirty_days(project, monkeypatch):
    space, git = project.space, project.git
    name = project.tree("doomed", {"a.txt": "committed\n"})
    shell(project, name, "echo staged > b.txt; git add b.txt; echo later > b.txt; mkdir notes; echo w > notes/w")
    assert "trees that you name" in space.refused("worktrees", "--prune", "--force")
    space.cotal("worktrees", "--prune", name, "--force")
    git("gc", "--prune=now")
    space.cotal("worktrees", "--restore", name)
    assert git("show", ":b.txt", cwd=git.tree(name)) == "staged"
    assert [(git.tree(name) / file).read_text() for file in ("a.txt", "b.txt", "notes/w")] == [
        "committed\n",
        "later\n",
        "w\n",
    ]

    space.cotal("worktrees", "--prune", name, "--force")
    repository, now = Repository.of(project.root), time.time()
    for days, left in ((29, True), (31, False)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        worktree_removal.expire(repository)
        assert (name in git("for-each-ref", "refs/cotal")) == left
    monkeypatch.undo()
    assert "can be restored" in space.refused("worktrees", "--restore", name)


def test_what_a_filter_leaves_out_of_a_commit_is_restored(project):
    project.git("config", "filter.strip.clean", "sed /output/d")
    name = project.tree("notebook", {".gitattributes": "*.nb filter=strip\n", "a.nb": "code\noutput\n"})
    project.space.cotal("land", name)
    project.space.cotal("worktrees", "--prune", name)
    project.space.cotal("worktrees", "--restore", name)
    assert (project.git.tree(name) / "a.nb").read_text() == "code\noutput\n"


def test_git_clean_does_not_expose_the_trees(own_project):
    name = own_project.tree("hidden", {"a.txt": "x"})
    own_project.git("clean", "-fdx")
    own_project.git("add", "--all")
    assert own_project.git("status", "--porcelain") == "" and own_project.rows()[name]["ahead"] == 1


def test_a_tree_of_the_first_release_is_listed_landed_and_removed(project):
    git = project.git
    git("worktree", "add", "-b", "cotal/old", str(git.tree("old")))
    git("config", "branch.cotal/old.cotalBase", "HEAD")
    project.commit(git.tree("old"), {"old.txt": "x"})
    assert project.rows()["old"]["ahead"] == 1
    project.space.cotal("land", "old")
    project.space.cotal("stop", "old", "--clean")
    assert not git.has("old") and project.files_on() == {"old.txt"}


@pytest.mark.parametrize("deleted", [False, True])
def test_a_branch_outlasts_its_folder_until_it_has_landed(project, deleted):
    name = project.tree("lost", {"a.txt": "x"})
    shutil.rmtree(project.git.tree(name)) if deleted else project.git("worktree", "remove", str(project.git.tree(name)))
    assert "no other branch" in project.space.refused("worktrees", "--prune", name)
    project.space.cotal("land", name, "--squash")
    project.space.cotal("worktrees", "--prune", name)
    assert not project.git.has(name)
    project.space.cotal("worktrees", "--restore", name)
    assert (project.git.tree(name) / "a.txt").exists()
