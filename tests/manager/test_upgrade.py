"""Agents outlive an upgrade of their manager, and damage to its records."""

import json

import pytest

from tests.manager.screens import is_live
from tests.rig import claude, pi, standin
from tests.rig.git import Repository
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call
from tests.rig.space import Space, eventually
from tests.rig.standin import ask
from tests.rig.wheels import Installation

pytestmark = pytest.mark.slow

TEAM_FILE = """\
apiVersion: cotal/v1
kind: Mesh
space: project
channels: {}
agents:
  filed: {agent: standin, model: small}
"""


def rows(team, *flags):
    return {row["name"]: row for row in team.json("ps", *flags)}


def record_files(team):
    return {json.loads(file.read_text())["name"]: file for file in team.state.glob("managers/*/agents/*.json")}


async def test_the_agents_of_the_last_release_run_on_and_resume_after_an_upgrade(monkeypatch):
    with Home() as home:
        standin.configure(home)
        Repository(home)
        installation = Installation(home.root / "installation")
        installation.install_release("0.1.0")
        home.env["PYTHONPATH"] = str(installation.standin)
        home.write("cotal.yaml", TEAM_FILE)
        with Space(home, program=installation.cotal) as team:
            home.enter(monkeypatch)
            resting, lead = team.persona("resting"), team.persona("lead", "keys", capabilities=["spawn"])
            team.cotal("start", resting)
            await ask(resting, "spend 7")
            team.cotal("down")
            team.cotal("up", "-f", "cotal.yaml")
            team.cotal("start", lead, "--model", "large", "--permission-mode", "read", "--opt", "a=1", "--worktree")
            await standin.use_tool(lead, "cotal_spawn", name=team.persona("helper"))
            before, launched = rows(team, "--all"), json.loads(await ask(lead, "launch"))

            installation.install("99.0.0")
            renewed = team.run("up", "-f", "cotal.yaml")
            assert "went from Cotal 0.1.0 to 99.0.0" in renewed.stderr
            assert "Already started filed" in renewed.stdout
            after = rows(team, "--all")
            assert len(after) == 4
            for name, row in before.items():
                kept = ("id", "parent", "pid", "state", "cwd", "model", "branch", "tokens")
                assert [after[name].get(key) for key in kept] == [row.get(key) for key in kept]
            assert await ask(lead, "Still there?") == f"{lead} heard: Still there?"
            watching = home.terminal("cotal", "attach", lead)
            await watching.shows("has joined")
            watching.type("hello\r")
            await watching.shows("typed hello")
            assert "Started" in await standin.use_tool(lead, "cotal_spawn", name=team.persona("newcomer"))

            assert "with its conversation" in team.cotal("resume", resting)
            assert "with its conversation" in team.cotal("restart", lead)
            spec = json.loads(await ask(lead, "launch"))["spec"]
            for key in ("model", "permission_mode", "options", "cwd"):
                assert spec[key] == launched["spec"][key]
            persona, _, notice = spec["persona"].rpartition("You work in ")  # which the last release did not say
            assert persona.rstrip() == launched["spec"]["persona"] and notice.startswith(spec["cwd"])
            assert spec["resume"] == {"session": f"session-{launched['pid']}", "fork": False}
            team.cotal("stop", "--all")
            assert not any(is_live(row["pid"]) for row in before.values() if row["pid"])


@pytest.mark.long
async def test_a_record_that_cannot_be_read_costs_no_running_agent_its_life(own_team):
    team = own_team

    def without(field):
        return lambda file: file.write_text(
            json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key != field})
        )

    harms = {
        team.persona("partial"): without("host"),
        team.persona("emptied"): lambda file: file.write_text(""),
        team.persona("future"): lambda file: file.write_text('{"version": 99}'),
        team.persona("deleted"): lambda file: file.unlink(),
    }
    pids = {name: team.json("start", name)["agent"]["pid"] for name in harms}
    team.kill("daemon")
    for name, file in record_files(team).items():
        harms[name](file)
    team.up()

    assert {name: (row["pid"], row["agent"]) for name, row in rows(team).items()} == {
        name: (pid, "standin") for name, pid in pids.items()
    }
    for name in harms:
        assert await ask(name, "Alive?") == f"{name} heard: Alive?"
    assert f"--resume session-{pids[name]}" in team.refused("restart", name)
    assert is_live(pids[name])
    team.cotal("stop", "--all")
    assert not any(map(is_live, pids.values()))
    assert [*team.home.root.glob("tmp/cotal-*"), *team.home.path.glob(".cotal/launches/*")] == []


@pytest.mark.long
async def test_a_stopped_agents_unreadable_record_is_named_and_can_be_repaired(own_team):
    team = own_team
    name = team.persona("worker")
    for _ in range(2):
        team.cotal("start", name)
    team.cotal("down")
    team.up()
    team.cotal("send", "dm", f"{name}_2", "Kept.")
    team.cotal("down")
    file = record_files(team)[f"{name}_2"]
    whole = file.read_text()
    file.write_text(whole[:40])

    assert f"The record {file} cannot be read" in team.run("up").stderr
    team.cotal("down")
    file.write_text(whole)
    team.up()
    team.cotal("resume", "--all")
    await ask(f"{name}_2", "Back?")
    assert [message["text"] for message in team.json("inbox")] == [f"{name}_2 heard: Kept."]


@pytest.mark.hosts
@pytest.mark.parametrize("host", [claude, pi], ids=["claude", "pi"])
@pytest.mark.long
async def test_a_real_host_keeps_its_old_connector_through_an_upgrade_and_then_restarts(host):
    variant = host.VARIANTS[0]
    with Model() as model, Home(variant.pin) as home:
        variant.configure(home, model)
        installation = Installation(home.root / "installation")
        installation.install_release("0.1.0")
        with Space(home, program=installation.cotal) as team:
            name, script = (
                team.persona("veteran", "You are a veteran.", agent=variant.agent),
                model.script("a veteran."),
            )
            script.on("Report.", call("cotal_dm", to="operator", text="Still here."))
            pid = team.json("start", name, "--wait", "120")["agent"]["pid"]

            installation.install("99.0.0")
            team.up()
            team.cotal("send", "dm", name, "Report.")
            await eventually(lambda: "Still here." in team.cotal("inbox"))
            assert is_live(pid) and [row["version"] for row in team.json("roster") if row["name"] == name] == ["0.1.0"]

            assert "with its conversation" in team.cotal("restart", name, "--wait", "120")
            team.cotal("send", "dm", name, "And now?")
            assert "Report." in (await script.saw("And now?")).text
