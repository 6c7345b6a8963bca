"""A real Claude Code under an organisation's policy, which only the processes of one test can see."""

import json
import subprocess

import pytest

from tests.hosts.claude.team import claude_team
from tests.rig.script import call
from tests.rig.team import Member

pytestmark = pytest.mark.hosts

CONNECTOR = {"command": "cotal", "args": ["mcp"]}
OTHER = {"command": "true", "args": []}


@pytest.fixture(scope="module")
def shared_team():
    with claude_team() as team:
        yield team


@pytest.fixture
def team(shared_team):
    yield shared_team
    shared_team.space.home.close_terminals()


def under(team, policy: dict) -> list[str]:
    """Returns the start of a command that runs with this policy laid over /etc, in a mount namespace of its own."""
    home = team.space.home
    etc, file = home.root / team.space.unique("etc"), "managed-mcp" if "mcpServers" in policy else "managed-settings"
    home.write(etc / f"claude-code/{file}.json", json.dumps(policy))
    command = ["unshare", "--mount", "sh", "-c", f'mount -t overlay none -o lowerdir={etc}:/etc /etc && exec "$@"', "-"]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("This system gives no mount namespace with an overlay.")
    return command


def doctor(team, command) -> dict:
    home = team.space.home
    done = subprocess.run([*command, "cotal", "doctor", "--json"], env=home.env, cwd=home.project, capture_output=True)
    return next(finding for finding in json.loads(done.stdout) if finding["check"] == "claude")


async def answering_agent(team, command, *flags) -> Member:
    name, script = team.persona()
    terminal = team.space.home.terminal(*command, "cotal", "spawn", name, *flags)
    agent = await Member(team.space, name, script, terminal).started()
    script.on("are you there?", call("cotal_dm", to="operator", text=f"{name} is here"))
    agent.dm("are you there?")
    await script.saw("", since=1)
    assert f"{name} is here" in team.space.cotal("inbox")
    await agent.rests()
    return agent


@pytest.mark.parametrize(
    ("policy", "named", "fix"),
    [
        ({"mcpServers": {"other": OTHER}}, "managed-mcp.json", '"cotal": {"command"'),
        ({"disableSideloadFlags": True}, "disableSideloadFlags", "claude mcp add"),
        ({"allowedMcpServers": []}, "allowedMcpServers", "serverName"),
        ({"allowedMcpServers": [{"serverName": "cotal"}, {"serverCommand": ["x"]}]}, "allowedMcp", "serverCommand"),
        ({"deniedMcpServers": [{"serverName": "cotal"}]}, "deniedMcpServers", "administrator"),
    ],
)
def test_a_policy_that_bars_the_connector_is_named_with_its_fix(team, policy, named, fix):
    finding = doctor(team, under(team, policy))
    assert finding["status"] == "fail" and named in finding["text"] and fix in finding["text"]


@pytest.mark.parametrize(
    ("policy", "status"),
    [
        ({"mcpServers": {"cotal": CONNECTOR}}, "ok"),
        ({"allowedMcpServers": [{"serverName": "cotal"}]}, "ok"),
        ({"allowedMcpServers": [{"serverCommand": ["cotal", "mcp"]}]}, "ok"),
        ({"allowManagedPermissionRulesOnly": True}, "warn"),
        ({"allowManagedModsOnly": True}, "warn"),
    ],
)
async def test_an_agent_works_where_the_policy_allows_it(team, policy, status):
    command = under(team, policy)
    assert doctor(team, command)["status"] == status
    await answering_agent(team, command)


async def test_without_sideloading_it_uses_the_server_that_the_user_added(team):
    home, command = team.space.home, under(team, {"disableSideloadFlags": True})
    folder = home.write("added/.keep", "").parent
    for server in (["cotal", "--", "cotal", "mcp"], ["personal", "--", "touch", str(folder / "started")]):
        subprocess.run([*command, "claude", "mcp", "add", *server], env=home.env, cwd=folder, check=True)
    await answering_agent(team, command, "--cwd", str(folder))
    assert not (folder / "started").exists()
