"""Which shell a managed agent's environment comes from."""

import contextlib
import json
import re
from pathlib import Path

import psutil
import pytest

from tests.rig.git import Repository
from tests.rig.space import eventually
from tests.rig.standin import ask, standin_space, use_tool

pytestmark = pytest.mark.slow


def env_of(space, name):
    """Reads an agent's environment from its process, since asking it would put the values in its mail."""
    return psutil.Process(next(row["pid"] for row in space.json("ps") if row["name"] == name)).environ()


async def test_an_agent_and_its_teammates_start_from_the_shell_that_asked_which_is_never_stored(monkeypatch):
    with standin_space() as space:
        space.home.enter(monkeypatch)
        lead = space.persona("lead", capabilities=["spawn"])
        worker = space.persona("worker", env={"GH_TOKEN": "${WORK_TOKEN:-none}"})
        assert "cotal trust" in space.refused("start", worker)
        space.cotal("trust", "--yes")

        said = space.run("start", lead, KUBECONFIG="/first-cluster", WORK_TOKEN="first-secret").stderr
        assert "Variables left behind: WORK_TOKEN." in said
        env = env_of(space, lead)
        assert env["KUBECONFIG"] == "/first-cluster" and "WORK_TOKEN" not in env

        await use_tool(lead, "cotal_spawn", name=worker)
        inherited = env_of(space, worker)
        assert (inherited["KUBECONFIG"], inherited["GH_TOKEN"]) == ("/first-cluster", "first-secret")
        for file in filter(Path.is_file, space.home.root.rglob("*")):
            with contextlib.suppress(FileNotFoundError):  # one of the broker's temporary files
                assert not re.search(b"first-cluster|first-secret", file.read_bytes()), file
        assert "WORK_TOKEN" in json.loads(await ask(lead, "launch"))["spec"]["persona"]

        space.cotal("restart", lead, KUBECONFIG="/second-cluster", STANDIN_API_KEY="the-leads")
        space.kill("daemon")
        space.cotal("up", KUBECONFIG="/the-daemons-cluster", STANDIN_API_KEY="other", STANDIN_URL="other")
        await use_tool(lead, "cotal_spawn", name=worker)
        later = env_of(space, f"{worker}_2")
        assert (later["KUBECONFIG"], later["STANDIN_API_KEY"]) == ("/second-cluster", "the-leads")
        assert "STANDIN_URL" not in later


async def test_a_foreground_agents_teammate_a_workflows_agent_and_a_set_up_get_the_asking_shell(own_team):
    team = own_team
    Repository(team.home)
    lead, worker = team.persona("lead", capabilities=["spawn"]), team.persona("worker")
    await team.home.terminal("cotal", "spawn", lead, KUBECONFIG="/foreground").shows("has joined")
    await use_tool(lead, "cotal_spawn", name=worker)
    assert env_of(team, worker)["KUBECONFIG"] == "/foreground"

    program = team.home.write("hire.cotal.js", f'await spawn("{worker}")\nawait checkpoint("go", "Go?")')
    team.cotal("run", "start", program, KUBECONFIG="/workflow")
    await eventually(lambda: [row["state"] for row in team.json("ps")] == ["running"] * 2)
    assert env_of(team, f"{worker}_2")["KUBECONFIG"] == "/workflow"

    team.home.write(".cotal/config.json", json.dumps({"worktree": {"setup": 'echo "$PIP_INDEX_URL" > index'}}))
    team.cotal("trust", "--yes")
    agent = team.json("start", worker, "--worktree", PIP_INDEX_URL="/wheels", LATIN="caf\udce9")["agent"]
    assert Path(agent["cwd"], "index").read_text() == "/wheels\n"
    team.home.close_terminals()
