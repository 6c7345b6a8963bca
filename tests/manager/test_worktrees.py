import asyncio
import json
import shutil

import pytest

from cotal.workspace import worktree_removal, worktrees
from tests.manager.screens import is_live
from tests.rig.git import Repository
from tests.rig.space import eventually
from tests.rig.standin import ask, standin_space, use_tool

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_repository():
    with standin_space() as space:
        yield space, Repository(space.home)


@pytest.fixture
def project(shared_repository, monkeypatch):
    space, _ = shared_repository
    space.home.enter(monkeypatch)
    yield shared_repository
    space.home.write(".cotal/config.json", "{}")
    space.cotal("stop", "--all", "--force")


def set_up_with(space, command):
    space.home.write(".cotal/config.json", json.dumps({"worktree": {"setup": command}}))


async def test_agents_spawned_together_each_get_a_prepared_tree_and_a_branch(project):
    space, git = project
    lead, worker = space.persona("lead", capabilities=["spawn"]), space.persona("worker")
    space.home.write(".env", "KEY=1")
    set_up_with(space, 'cp "$COTAL_PROJECT/.env" .')
    space.cotal("start", lead)
    assert "cotal trust" in await use_tool(lead, "cotal_spawn", name=worker, worktree=True)
    assert not git.has(worker)

    space.cotal("trust", "--yes")
    starts = (asyncio.to_thread(space.cotal, "start", worker, "--worktree", "--cwd", "src") for _ in range(2))
    said, *_ = await asyncio.gather(use_tool(lead, "cotal_spawn", name=worker, worktree=True, cwd="src"), *starts)
    assert f"branch cotal/{worker}" in said
    names = [worker, f"{worker}_2", f"{worker}_3"]
    (git.tree(worker) / "new.txt").touch()
    rows = {row["name"]: row for row in space.json("ps")}
    for name in names:
        row, tree = rows[name], git.tree(name)
        assert (row["branch"], row["path"], row["dirty"]) == (f"cotal/{name}", str(tree), name == worker)
        assert json.loads(await ask(name, "launch"))["cwd"] == str(tree / "src")
        assert (tree / ".env").read_text() == "KEY=1"
    assert f".cotal/worktrees/{worker} (dirty)" in space.cotal("ps")
    assert f"branch cotal/{worker}_2" in space.cotal("roster", cwd=git.tree(worker) / "src")
    assert lead in space.cotal("personas", cwd=git.tree(worker))
    assert "worktrees" not in git("status", "--porcelain", "--untracked-files=all")

    space.cotal("stop", f"{worker}_2")
    assert space.json("start", worker, "--worktree")["agent"]["branch"] == f"cotal/{worker}_2-2"


def test_clean_removes_only_a_tree_that_is_clean_and_merged(project):
    space, git = project
    name = space.persona("tidy")
    tree = git.tree(name)
    space.cotal("start", name, "--worktree")
    git("config", "status.showUntrackedFiles", "no")
    (tree / "work.txt").write_text("precious")
    assert "uncommitted changes" in space.refused("stop", name, "--clean")
    assert not space.json("ps")

    assert space.json("start", name, "--worktree")["agent"]["cwd"] == str(tree)
    git("add", ".", cwd=tree)
    git("commit", "-m", "Work", cwd=tree)
    assert "kept on the branch" in space.cotal("stop", name)
    assert f"merge cotal/{name}" in space.refused("stop", name, "--clean")

    git("merge", f"cotal/{name}")
    git("checkout", "--detach", cwd=tree)
    git("commit", "--allow-empty", "-m", "On no branch", cwd=tree)
    assert "commits that no other branch has" in space.refused("stop", name, "--clean")
    git("checkout", f"cotal/{name}", cwd=tree)
    assert "Removed the worktree" in space.cotal("stop", name, "--clean")
    assert not git.has(name)
    assert "There is no worktree" in space.refused("stop", name, "--clean")


def test_a_start_that_fails_names_the_cause_and_leaves_nothing(project, tmp_path):
    space, git = project
    name, quitter = space.persona("unlucky"), space.persona("quitter", "exit 7")
    assert "add --worktree" in space.refused("start", name, "--base", "main")
    for base in ("nowhere", "--all"):
        assert "is no branch, tag or commit" in space.refused("start", name, "--worktree", f"--base={base}")
    assert "outside the project's repository" in space.refused("start", name, "--worktree", "--cwd", tmp_path)

    git("branch", f"cotal/{name}")
    assert f"The branch cotal/{name} is taken" in space.refused("start", name, "--worktree")
    git("branch", "-d", f"cotal/{name}")

    assert "with status 7" in space.run("start", quitter, "--worktree").stderr
    set_up_with(space, "touch half; echo no registry >&2; exit 4")
    space.cotal("trust", "--yes")
    assert "exited with status 4 (no registry)" in space.refused("start", name, "--worktree")
    assert not (git.has(name) or git.has(quitter) or space.json("ps", "--all"))


def test_a_project_outside_git_is_refused_a_worktree(team):
    assert "not in a git repository" in team.refused("start", team.persona("loose"), "--worktree")
    assert not (team.home.project / ".cotal/worktrees").exists()


def test_a_team_file_gives_trees_from_a_base_and_a_shared_one_outlasts_its_first_agent(project):
    space, git = project
    git("branch", "release")
    git("commit", "--allow-empty", "-m", "Later")
    agents = {
        "solo": {"instructions": "Hello.", "worktree": True, "base": "release"},
        "left": {"instructions": "Hello.", "worktree": "pair"},
        "right": {"instructions": "Hello.", "worktree": "pair"},
    }
    team = {"apiVersion": "cotal/v1", "kind": "Mesh", "space": space.name, "agent": "standin", "agents": agents}
    space.cotal("up", "-f", space.home.write("cotal.yaml", json.dumps(team | {"channels": {}})))
    assert git("rev-parse", "HEAD", cwd=git.tree("solo")) == git("rev-parse", "release") != git("rev-parse", "main")
    assert "right works in it" in space.refused("stop", "left", "--clean")
    space.cotal("stop", "--all", "--clean")
    assert not (git.has("pair") or git.has("solo"))


async def test_a_vanished_worktree_is_named_with_the_way_back_and_stops_no_other_agent(project):
    space, git = project
    lost, fine = space.persona("lost"), space.persona("fine")
    for name in (lost, fine):
        space.cotal("start", name, "--worktree")
    space.cotal("down")
    shutil.rmtree(git.tree(lost))
    space.up()
    assert {row["name"]: row["tree"] for row in space.json("ps", "--all")} == {lost: "gone", fine: "clean"}
    refusal = space.refused("resume", "--all")
    assert f"The worktree of {lost} is gone" in refusal
    assert json.loads(await ask(fine, "launch"))["cwd"] == str(git.tree(fine))

    git(*refusal.split("`")[1].split()[1:])
    space.cotal("resume", lost)
    assert json.loads(await ask(lost, "launch"))["cwd"] == str(git.tree(lost))


async def test_clean_keeps_a_tree_where_an_agent_runs_in_a_persons_terminal(project):
    space, git = project
    author, visitor = space.persona("author"), space.persona("visitor")
    space.cotal("start", author, "--worktree")
    terminal = space.home.terminal("cotal", "spawn", visitor, cwd=git.tree(author))
    await terminal.shows("has joined")
    await ask(visitor, "Are you there?")
    assert f"{visitor} works in it" in space.refused("stop", author, "--clean")
    terminal.close()


def test_clean_keeps_a_tree_that_another_agent_was_started_in(project):
    space, git = project
    author, reviewer = space.persona("author"), space.persona("visitor")
    space.cotal("start", author, "--worktree")
    space.cotal("start", reviewer, "--cwd", git.tree(author))
    assert f"{reviewer} works in it" in space.refused("stop", author, "--clean")
    assert "Removed the worktree" in space.cotal("stop", reviewer, author, "--clean")


@pytest.mark.parametrize("edited", ["notes/from-setup", "notes/new", None])
async def test_a_failed_launch_keeps_a_tree_in_which_the_set_ups_files_were_edited(project, edited):
    space, _ = project
    root = str(space.home.project)
    wish = worktrees.WorktreeSpec(root=root, setup="mkdir notes && touch notes/from-setup")
    tree, _ = await worktrees.provide(wish, "early", root, lasting=False)
    if edited:
        (tree.path / edited).write_text("precious")
    worktree_removal.take_back(tree)
    assert tree.exists == bool(edited)


# Notes its pid, and waits for as long as the file `hold` is there.
SLOW_SETUP = 'cd "$COTAL_PROJECT"; echo $$ >> setups; while test -e hold; do sleep 0.05; done'


async def start_into_a_slow_set_up(space, name):
    """Returns the terminal of a `cotal start`, and the pid of the set-up command that it waits for."""
    set_up_with(space, SLOW_SETUP)
    space.cotal("trust", "--yes")
    space.home.write("hold", "")
    setups = space.home.write("setups", "")
    terminal = space.home.terminal("cotal", "start", name, "--worktree")
    return terminal, int(await eventually(setups.read_text))


async def test_an_agent_can_be_stopped_during_its_set_up(project):
    space, git = project
    name = space.persona("worker")
    terminal, setup = await start_into_a_slow_set_up(space, name)
    assert [(row["name"], row["state"]) for row in space.json("ps")] == [(name, "starting")]
    assert space.cotal("stop", name) == f"Stopped {name}.\n"
    await terminal.shows("was stopped during its set-up")
    assert await terminal.exited() == 1
    assert not is_live(setup) and not git.has(name) and space.json("ps", "--all") == []


async def test_a_daemon_that_dies_in_a_set_up_ends_it_and_the_waiting_command(project):
    space, git = project
    name = space.persona("worker")
    terminal, setup = await start_into_a_slow_set_up(space, name)
    space.kill("daemon")
    space.up()
    await eventually(lambda: not is_live(setup))
    await terminal.shows("went silent")
    assert await terminal.exited() == 1

    (space.home.project / "hold").unlink()
    assert f"Started {name} " in space.cotal("start", name, "--worktree")
    assert len((space.home.project / "setups").read_text().split()) == 2
    assert git.tree(name).is_dir()
