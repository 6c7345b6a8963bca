"""`cotal up -f`."""

import json

import pytest

from tests.rig import standin
from tests.rig.home import Home
from tests.rig.space import Space

pytestmark = pytest.mark.slow

TEAM = """\
apiVersion: cotal/v1
kind: Mesh
space: handbook
agent: standin
agents:
  editor: people/editor.md
  scribe: {instructions: Keep the glossary current., prompt: Start with chapter one., model: small, continuity: exact}
channels:
  drafts: {description: Café drafts, subscribe: [editor, scribe], allowPublish: [scribe]}
"""


@pytest.fixture
def project(monkeypatch):
    with Home() as home:
        standin.configure(home)
        home.write("people/editor.md", "---\nname: ed\nrole: editor\nallowPublish: ['>']\n---\nEdit.")
        home.enter(monkeypatch)
        yield Space(home)
        Space(home).cotal("down")


async def test_a_team_file_starts_the_mesh_its_channels_and_its_agents_once(project):
    project.home.write("cotal.yaml", TEAM)
    plan = project.cotal("up", "-f", "cotal.yaml", "--dry-run").splitlines()
    assert plan[2].split() == ["editor", "editor", "standin", "-", "drafts", "drafts", "-", "-"]
    project.home.write("elsewhere.yaml", TEAM.replace("standin", "pi"))
    checked = project.run("up", "-f", "elsewhere.yaml", "--dry-run")
    assert checked.returncode == 0 and "editor could not start on this machine. pi is not installed" in checked.stderr
    assert "pi is not installed" in project.refused("up", "-f", "elsewhere.yaml")
    assert not (project.home.path / ".cotal").exists()

    assert project.cotal("up", "-f", "cotal.yaml").count("Started ") == 2
    assert project.json("status")["space"] == "handbook"
    assert "Café drafts" in project.cotal("channels")
    spec = json.loads(await standin.ask("scribe", "launch"))["spec"]
    assert (spec["persona"], spec["prompt"]) == ("Keep the glossary current.", "Start with chapter one.")
    running = project.json("ps")

    project.home.write("cotal.yaml", "\ufeff" + TEAM.replace("\n", "\r\n\r\n"))
    assert project.cotal("up", "-f", "cotal.yaml").count("Already started ") == 2
    project.home.write("cotal.yaml", TEAM.replace("small", "large"))
    assert "scribe runs with other settings" in project.run("up", "-f", "cotal.yaml").stderr
    assert project.json("ps") == running

    project.cotal("down")
    project.cotal("up", "-f", "cotal.yaml")
    spec = json.loads(await standin.ask("scribe", "launch"))["spec"]
    pid = next(agent["pid"] for agent in running if agent["name"] == "scribe")
    assert (spec["resume"], spec.get("prompt")) == ({"session": f"session-{pid}", "fork": False}, None)


@pytest.mark.long
async def test_a_stopped_team_goes_on_with_its_conversations_unless_told_otherwise(project):
    plain = TEAM.replace(", continuity: exact", "")

    async def next_day(team, *flags):
        project.home.write("cotal.yaml", team)
        project.cotal("up", "-f", "cotal.yaml", *flags)
        launch = json.loads(await standin.ask("scribe", "launch"))
        project.cotal("down")
        return launch["pid"], launch["spec"].get("resume", {}).get("session"), launch["spec"].get("prompt")

    pid, *_ = await next_day(plain)
    assert (await next_day(plain))[1:] == (f"session-{pid}", None)
    assert (await next_day(plain.replace("one.", "two.")))[1:] == (f"session-{pid}", "Start with chapter two.")
    assert (await next_day(plain, "--fresh"))[1:] == (None, "Start with chapter one.")
    assert (await next_day(TEAM.replace("exact", "none")))[1:] == (None, "Start with chapter one.")


def test_a_bad_team_file_is_refused_by_line_and_starts_nothing(project):
    for old, new, cause in [
        ("model: small", "modle: small", "cotal.yaml:7: "),
        ("model: small", "agent: clod", "cotal.yaml:7: agents.scribe: There is no host 'clod'"),
        ("model: small", "cwd: gone", "cotal.yaml:7: agents.scribe: There is no folder"),
        ("agent: standin", "agent: standin\nruntime: orca", "cotal.yaml:5: runtime: There is no runtime 'orca'"),
        ("model: small", "launchOptions: {fast: true}", "cotal trust"),
    ]:
        project.home.write("cotal.yaml", TEAM.replace(old, new))
        assert cause in project.refused("up", "-f", "cotal.yaml")
    assert not (project.home.path / ".cotal/meshes").exists()
