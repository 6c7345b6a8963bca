"""Repositories as people have them."""

import json
import subprocess

import pytest

from tests.rig.git import Repository
from tests.rig.home import Home
from tests.rig.space import Space
from tests.rig.standin import configure

pytestmark = pytest.mark.slow


def test_submodules_are_filled_without_a_network_and_their_work_is_kept(own_project):
    project, git = own_project, own_project.git
    library = project.root.parent / "library"
    git("init", str(library))
    project.commit(library, {"lib.txt": "one\n"})
    git("-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor/lib")
    git("commit", "-m", "Add the library")
    library.rename(library.with_name("out-of-reach"))
    plain, bumper = project.agent("plain", {"a.txt": "x"}), project.tree("bumper")
    inner = git.tree(bumper) / "vendor/lib"
    assert (inner / "lib.txt").read_text() == "one\n" and git("remote", "get-url", "origin", cwd=inner) == str(library)

    project.commit(inner, {"lib.txt": "two\n"})
    git("commit", "--all", "-m", "Bump the library", cwd=git.tree(bumper))
    project.space.cotal("land", plain, bumper, "--check", "grep two vendor/lib/lib.txt")
    assert "Removed the worktree" in project.space.cotal("stop", plain, "--clean")
    assert "vendor/lib inside it, with commits" in project.space.refused("stop", bumper, "--clean")
    project.space.cotal("worktrees", "--restore", plain)
    assert git("status", "--porcelain", cwd=git.tree(plain)) == ""


def test_large_files_are_whole_in_the_tree_the_check_and_the_checkout(project):
    git = project.git
    git("lfs", "install", "--local")
    project.commit(project.root, {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "old.bin": "old"})
    name = project.tree("artist", {"new.bin": "new"})
    assert (git.tree(name) / "old.bin").read_text() == "old"
    project.commit(project.root, {"later.txt": "x"})
    project.space.cotal("land", name, "--check", 'test "$(cat old.bin new.bin)" = oldnew')
    assert (project.root / "new.bin").read_text() == "new" and "git-lfs" in git("show", "main:new.bin")
    project.space.cotal("worktrees", "--prune", name)


def test_a_landing_is_signed_and_waits_for_a_key_that_is_missing(project, tmp_path):
    git, key = project.git, tmp_path / "key"
    name = project.tree("signed", {"a.txt": "x"})
    for setting in (("gpg.format", "ssh"), ("user.signingKey", str(key)), ("commit.gpgSign", "true")):
        git("config", *setting)
    done = project.space.run("land", name, "--squash")
    assert done.returncode == 1 and "could not be signed" in done.stdout and "fatal:" not in done.stdout
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    project.space.cotal("land", name, "--squash")
    assert "BEGIN SSH SIGNATURE" in git("cat-file", "commit", "main")


def test_a_hook_that_refuses_is_quoted_and_changes_nothing(project):
    space, name = project.space, project.tree("hooked", {"a.txt": "x"})
    project.hook("pre-commit", "exit 1")
    project.hook("post-checkout", "echo no node here >&2; exit 1")
    assert "no node here" in space.refused("start", late := space.persona("late"), "--worktree")
    assert not project.git.has(late)
    project.hook("reference-transaction", "if grep -q refs/heads/main; then echo main is frozen >&2; exit 1; fi")
    done = space.run("land", name, "--squash", "--check", "true")
    assert "main is frozen" in done.stdout and "fatal:" not in done.stdout
    assert not project.files_on() and project.git("status", "--porcelain") == ""
    project.hook("reference-transaction", "")
    space.cotal("land", name, "--squash", "--check", "true")


def test_a_tree_lands_where_it_started_whatever_is_checked_out(project):
    git = project.git
    git("switch", "-c", "release/1.0#β")
    git("tag", "release/1.0#β")
    name = project.tree("worker", {"a.txt": "x"})
    git("switch", "--detach", "main")
    project.space.cotal("land", name)
    assert project.files_on("heads/release/1.0#β") == {"a.txt"} and not (project.root / "a.txt").exists()
    project.space.cotal("land", name, "--into", "main")
    assert project.files_on() == {"a.txt"}


# Each turns a plain repository into this layout. The project is the folder `here`.
LAYOUTS = {
    "folder of a monorepo": "git clone project mono; mkdir mono/src/.cotal; ln -s mono/src here",
    "worktree of a bare repository": "git clone --bare project bare.git; git -C bare.git worktree add ../here main",
    "separate git folder": "git clone --separate-git-dir=apart project here",
    "submodule": "git init outer; git -C outer -c protocol.file.allow=always submodule add ../project; "
    "ln -s outer/project here",
    "sparse": 'git clone --depth=1 --sparse "file://$PWD/project" here; git -C here sparse-checkout add src',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_work_lands_and_is_cleaned_up_in_each_layout(layout):
    with Home() as home:
        configure(home)
        git, script = Repository(home), LAYOUTS[layout].replace("project", home.project.name)
        subprocess.run(["sh", "-ec", script], cwd=home.project.parent, env=home.env, check=True, capture_output=True)
        home.project = (home.project.parent / "here").resolve()
        with Space(home) as space:
            name = space.persona("worker")
            folder = space.json("start", name, "--worktree")["agent"]["cwd"]
            home.write(f"{folder}/made.txt", "x\n")
            git("add", "made.txt", cwd=folder)
            git("commit", "-m", "Work", cwd=folder)
            assert "made.txt" in space.cotal("diff", name, cwd=folder)
            space.cotal("land", name, "--squash", "--check", "test -e made.txt")
            assert (home.project / "made.txt").exists() and git("status", "--porcelain", "--untracked-files=no") == ""
            assert "Removed the worktree" in space.cotal("stop", name, "--clean")


def test_a_team_file_can_go_on_with_a_branch_that_only_a_remote_has(project):
    space, git = project.space, project.git
    git("remote", "add", "origin", str(project.root))
    git("update-ref", "refs/remotes/origin/their-work", "main")
    agents = {"heir": {"instructions": "Hello.", "worktree": True, "branch": "their-work"}}
    team = {"apiVersion": "cotal/v1", "kind": "Mesh", "space": space.name, "agent": "standin", "agents": agents}
    space.cotal("up", "-f", space.home.write("cotal.yaml", json.dumps(team | {"channels": {}})))
    assert git("rev-parse", "--abbrev-ref", "@{upstream}", cwd=git.tree("heir")) == "origin/their-work"
    git("update-ref", "-d", "refs/remotes/origin/their-work")
