"""Several projects on one machine: each command acts on the one that the person is in."""

import json
import subprocess

import pytest

import cotal
from tests.rig import standin
from tests.rig.home import Home
from tests.rig.space import Space

TEAM = """\
apiVersion: cotal/v1
kind: Mesh
space: main
agent: standin
agents:
  scribe: {instructions: Take notes.}
channels:
  notes: {subscribe: [scribe]}
"""

ACTING = [
    "start default --prompt Delete",
    "spawn default",
    "spawn default --detach",
    "stop --all --force",
    "resume --all",
    "restart --all",
    "pause --all",
    "unpause --all",
    "wake ann",
    "attach ann",
    "send dm ann hello",
    "ask ann why",
    "inbox",
    "join",
    "web --no-open",
    "history clear --force",
    "channels set notes --desc x",
    "run start missing.cotal.js",
    "invoke manager ps",
    "mint program",
    "invite pat",
    "revoke ann",
    "supervise",
    "backup mesh.zip",
]


def repository(home, name):
    subprocess.run(["git", "init", "--quiet", home.root / name], check=True)
    return home.write(home.root / name / "src/app.txt", "").parents[1]


@pytest.fixture(scope="module")
def billing():
    """The only running mesh, which is also the default, with one agent."""
    with standin.standin_space() as space:
        space.cotal("start", "default", "--name", "ann")
        space.cotal("use", space.name)
        yield space


@pytest.fixture(scope="module")
def blog(billing):
    return repository(billing.home, "blog")


@pytest.mark.parametrize("command", ACTING)
def test_no_command_acts_on_another_projects_mesh(billing, blog, command):
    refusal = billing.refused(*command.split(), cwd=blog / "src")
    assert f"{blog} has no mesh" in refusal and f"`--space project` for the one in {billing.home.project}" in refusal


def test_down_leaves_another_projects_team_running(billing, blog):
    assert "Nothing was stopped" in billing.run("down", cwd=blog).stderr
    assert [(row["name"], row["state"]) for row in billing.json("ps")] == [("ann", "running")]


@pytest.mark.parametrize("command", ["up", "go"])
def test_another_projects_mesh_is_not_started_as_this_ones(billing, blog, command):
    assert f"belongs to {billing.home.project}" in billing.refused(command, "--space", "project", cwd=blog)


async def test_no_other_way_in_joins_another_projects_mesh(billing, blog, monkeypatch):
    await billing.home.terminal("cotal", "console", cwd=blog).shows("has no mesh")
    assert f"{blog} has no mesh" in billing.run("doctor", cwd=blog).stdout

    billing.home.enter(monkeypatch)
    monkeypatch.chdir(blog)
    with pytest.raises(cotal.CotalError, match="has no mesh"):
        async with cotal.join("program"):
            pass
    async with cotal.join("program", space="project") as me:
        assert "ann" in [member.entry.name for member in await me.roster()]

    monkeypatch.setattr(billing.home, "project", blog)
    async with billing.mcp("guest", joined=False) as connector:
        assert "has no mesh" in await connector.refused("cotal_dm", to="ann", text="Hello")


@pytest.mark.parametrize("command", ["ps", "roster", "status"])
def test_looking_at_another_projects_mesh_says_whose_it_is(billing, blog, command):
    done = billing.run(command, cwd=blog)
    assert "ann" in done.stdout and f"the mesh project, of {billing.home.project}" in done.stderr
    assert billing.run(command).stderr == ""


async def test_a_launch_from_a_plain_folder_or_by_name_says_where_it_works(billing, blog):
    home = billing.home
    subprocess.run(["git", "init", "--quiet", home.path], check=True)  # dotfiles
    plain = home.write(home.path / "notes/todo.txt", "").parent
    await home.terminal("cotal", "spawn", "pat", cwd=plain).shows(f"in {plain}, in the space project")
    home.close_terminals()
    started = billing.cotal("start", "default", "--name", "bob", "--space", "project", cwd=blog)
    assert f"It works in {home.project}, in the space project." in started
    billing.cotal("stop", "bob", cwd=blog, COTAL_SPACE="project")


def test_a_project_whose_mesh_is_down_does_not_fall_back_on_the_default(billing):
    shop = repository(billing.home, "shop")
    billing.cotal("up", cwd=shop)
    assert "shop is down" in billing.cotal("down", cwd=shop)
    assert "shop was not running" in billing.cotal("down", cwd=shop)
    assert "shop is not running" in billing.refused("start", "default", cwd=shop)


def test_two_repositories_with_one_space_name_get_a_mesh_each():
    with Home() as home:
        standin.configure(home)
        shell, first, second = Space(home), repository(home, "first"), repository(home, "second")
        try:
            for root in (first, second):
                home.write(root / "cotal.yaml", TEAM)
                assert f"It works in {root}," in shell.cotal("up", "-f", "cotal.yaml", cwd=root)
                shell.cotal("send", "msg", "notes", f"Only for {root.name}", cwd=root)
            history = json.dumps(shell.json("history", "notes", cwd=second))
            assert "Only for second" in history and "Only for first" not in history

            again = shell.cotal("up", "-f", second / "cotal.yaml", cwd=first)
            assert "Already started" in again and f"It works in {second}, in the space main_2." in again
            assert "main_2 is down" in shell.cotal("down", "--space", "main", cwd=second)
            assert [row["space"] for row in shell.json("meshes")] == ["main"]
        finally:
            for space in ("main", "main_2"):
                shell.run("down", "--space", space)
