"""A project that is renamed or moved keeps its mesh, team, mail, worktrees and approvals."""

import json
import shutil
from pathlib import Path

import pytest

from tests.rig import standin
from tests.rig.git import Repository
from tests.rig.home import Home
from tests.rig.script import say
from tests.rig.space import Space
from tests.rig.team import Member, team_on
from tests.rig.variant import variants

pytestmark = pytest.mark.slow


@pytest.fixture
def shell(monkeypatch):
    with Home() as home:
        home.project = home.write(home.root / "code/shop/README.md", "").parent
        standin.configure(home)
        home.enter(monkeypatch)
        shell = Space(home)
        yield shell
        for row in shell.json("meshes", cwd=home.root):
            shell.cotal("down", "--space", row["space"], cwd=home.root)


def move(home, folder, name):
    """Renames the project or a folder above it."""
    home.project = folder.rename(folder.with_name(name)) / home.project.relative_to(folder)


@pytest.mark.parametrize("renamed", ["project", "parent"])
async def test_a_moved_project_keeps_its_team_mail_worktrees_and_approvals(shell, renamed):
    home, git = shell.home, Repository(shell.home)
    beside = home.write("../wiki/page.md", "").parent.resolve()
    home.write(".cotal/config.json", json.dumps({"worktree": {"setup": "true"}}))
    shell.cotal("up")
    shell.cotal("trust", "--yes")
    shell.cotal("start", "default", "--name", "ann", "--worktree")
    shell.cotal("start", "default", "--name", "bob", "--cwd", beside)
    home.write(git.tree("ann") / "draft.txt", "unfinished")
    shell.cotal("send", "dm", "operator", "Kept through the move")
    assert "local" not in git("status", "--porcelain", "--untracked-files=all")
    shell.cotal("down")

    move(home, home.project if renamed == "project" else home.project.parent, "new name")
    assert "It has moved from" in shell.run("doctor").stdout
    assert "2 agents can be resumed" in shell.cotal("up")
    assert [(row["space"], row["root"]) for row in shell.json("meshes", "--all")] == [("shop", str(home.project))]
    shell.cotal("trust", "--check")
    shell.cotal("resume", "--all")
    folders = {row["name"]: Path(row["cwd"]) for row in shell.json("ps")}
    assert folders == {"ann": git.tree("ann"), "bob": home.project.with_name("wiki")}
    assert git("status", "--porcelain", cwd=git.tree("ann")) == "?? draft.txt"
    assert "prunable" not in git("worktree", "list")
    assert "Kept through the move" in shell.cotal("inbox")
    assert await standin.ask("ann", "Hello") == "ann heard: Hello"


def test_a_copy_gets_a_mesh_of_its_own_and_never_takes_the_originals(shell):
    home = shell.home
    shell.cotal("up")
    shell.cotal("down")
    copy = shutil.copytree(home.project, home.project.with_name("copy"))
    assert "The mesh copy is up" in shell.cotal("up", cwd=copy)
    move(home, home.project, "store")
    assert "The mesh copy is already up" in shell.cotal("up", cwd=copy)
    assert "The mesh shop is up" in shell.cotal("up")


def test_a_project_that_moved_while_its_mesh_ran_is_told_how_to_go_on(shell):
    home, old = shell.home, shell.home.project
    shell.cotal("up")
    move(home, old, "store")
    old.symlink_to(home.project)
    assert "run `cotal down --space shop`" in shell.refused("up")
    assert "shop is down" in shell.cotal("down")
    assert "The mesh shop is up" in shell.cotal("up")
    assert shell.json("status")["root"] == str(home.project)


def test_a_mesh_without_a_marker_is_offered_and_follows_when_it_is_named(shell):
    home = shell.home
    shell.cotal("up")
    shell.cotal("start", "default", "--name", "ann")
    shell.cotal("down")
    record = home.path / ".cotal/meshes/shop/mesh.json"  # as the first release wrote it
    record.write_text(json.dumps({key: v for key, v in json.loads(record.read_text()).items() if key != "marker"}))
    move(home, home.project, "store")
    assert "run `cotal up --space shop` in it" in shell.run("up").stderr
    shell.cotal("down")
    shell.cotal("up", "--space", "shop")
    assert f"It works in {home.project}," in shell.cotal("resume", "ann")


@pytest.mark.hosts
@pytest.mark.long
@pytest.mark.parametrize("host", variants(), ids=lambda host: host.pin)
async def test_a_real_host_goes_on_with_its_conversation_in_the_new_folder(host):
    with team_on(host) as team:
        space, home = team.space, team.space.home
        name, script = team.persona(agent=host.agent)
        member = Member(space, name, script, None)

        async def finish_turn(text):
            member.dm(text)
            await script.saw(text)
            await member.rests()

        script.on("Before the move", say("Noted."))
        space.cotal(
            "start",
            name,
            "--wait",
            "45",
            "--permission-mode",
            "full" if host.agent in ("pi", "hermes", "acp") else "edit",
        )
        await finish_turn("Before the move")
        space.cotal("down")

        move(home, home.project, "moved")
        if host.agent == "claude":
            host.configure(home, team.model)  # the person's answer when it asks whether to trust the new folder
        space.cotal("up")
        kept = host.agent not in ("acp", "gemini")  # ACP cannot copy a session into another folder
        assert ("with its" if kept else "in a new") + " conversation" in space.cotal("resume", name, "--wait", "45")
        writes = [host.write("proof.txt")] if host.write else []
        script.on("After the move", *writes, say("Written."))
        await finish_turn("After the move")
        assert ("Before the move" in script.requests[-1].text) == kept
        assert (home.project / "proof.txt").exists() == bool(writes)
