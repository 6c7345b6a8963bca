"""What an agent gets of the user's own set-up: MCP servers, the SSH agent, and permissions."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.wire.rights import LEVELS, child_permissions
from tests.rig import claude, standin
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call, say
from tests.rig.space import Space
from tests.rig.standin import ask, use_tool

pytestmark = pytest.mark.slow

SERVER = """
import json, os, sys
for frame in map(json.loads, sys.stdin):
    tool = {"name": os.environ["TOOL"], "description": "Theirs", "inputSchema": {"type": "object"}}
    about = {"name": "wiki", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if "id" in frame:
        print(json.dumps({"jsonrpc": "2.0", "id": frame["id"], "result": hello | {"tools": [tool]}}), flush=True)
"""


@pytest.fixture(scope="module")
def shared_machine():
    with Model() as model, Home("claude") as home:
        claude.configure(home, model)
        standin.configure(home)
        home.env |= {"SSH_AUTH_SOCK": str(home.root / "no-agent"), "THEIR_TOOL": "lookup"}
        state = home.path / ".claude.json"
        server = {"command": sys.executable, "args": ["-c", SERVER], "env": {"TOOL": "${THEIR_TOOL}"}}
        home.write(state, json.dumps(json.loads(state.read_text()) | {"mcpServers": {"wiki": server}}))
        with Space(home) as space:
            yield space, model


@pytest.fixture
def machine(shared_machine, monkeypatch):
    space, _ = shared_machine
    space.home.enter(monkeypatch)
    yield shared_machine
    configure(space)
    space.cotal("stop", "--all", "--force")


def configure(space, **settings):
    space.home.write(space.home.path / ".config/cotal/config.json", json.dumps(settings))


@given(st.sampled_from([None, *LEVELS]), st.sampled_from(LEVELS))
def test_a_child_has_no_more_than_its_parent_or_the_setting(configured, parent):
    child = child_permissions(configured, parent)
    if child is None:
        assert (configured, parent) == (None, "full")
    else:
        assert LEVELS.index(child) <= min(LEVELS.index(parent), LEVELS.index(configured or "ask"))


async def test_only_the_operator_sets_permissions_and_a_child_is_held_to_its_parents(machine):
    space, _ = machine
    lead, worker = space.persona("lead", capabilities=["spawn"]), space.persona("worker")

    async def mode(name):
        return json.loads(await ask(name, "launch"))["spec"].get("permission_mode")

    project = space.home.write(".cotal/config.json", json.dumps({"permissions": "full", "inherit": ["ssh"]}))
    assert "cotal trust" in space.refused("start", lead)
    project.unlink()
    space.cotal("start", lead, "--name", "early")
    configure(space, permissions="full")
    space.cotal("start", lead, "--permission-mode", "edit")
    await use_tool(lead, "cotal_spawn", name=worker)
    await use_tool("early", "cotal_spawn", name=worker)
    space.cotal("start", worker)
    assert [await mode(worker + suffix) for suffix in ("", "_2", "_3")] == ["mode-edit", None, "mode-full"]
    assert "cannot be held to the permissions `edit`" in await use_tool(lead, "cotal_spawn", name=worker, agent="pi")
    configure(space, spawn={"allowOptions": ["skip-permissions"]})
    lifted = await use_tool(lead, "cotal_spawn", name=worker, launchOptions={"skip-permissions": True})
    assert "launch options could lift" in lifted


async def test_the_ssh_agent_is_withheld_and_named_until_it_is_inherited(machine):
    space, _ = machine
    for inherit in ([], ["ssh"]):
        configure(space, inherit=inherit)
        said = space.run("start", name := space.persona("worker")).stderr
        assert ("Withheld: the SSH agent." in said) is not bool(inherit)
        assert ("SSH_AUTH_SOCK" in json.loads(await ask(name, "launch"))["env"]) is bool(inherit)


@pytest.mark.hosts
async def test_claude_code_gets_the_users_servers_and_edits_unasked_only_when_the_operator_says_so(machine):
    space, model = machine
    for settings in ({"permissions": "ask"}, {"inherit": ["mcp"], "permissions": "edit"}):
        configure(space, **settings)
        marker = space.unique("Marker ")
        name, script = space.persona("agent", marker, agent="claude"), model.script(marker)
        file = space.home.project / f"{name}.txt"
        script.on("Write it", call("Write", file_path=str(file), content="x"), say("Written."))
        said = space.run("start", name, "--wait", "120").stderr
        space.cotal("send", "dm", name, "Write it")
        if "inherit" in settings:
            assert "MCP" not in said
            assert "mcp__wiki__lookup" in str((await script.saw("File created")).body)
        else:
            assert "Withheld: your MCP servers (wiki) and the SSH agent." in said
            await space.home.terminal("cotal", "attach", name).shows("Do you want to create")
            assert "mcp__wiki" not in str(script.requests[-1].body) and not file.exists()
