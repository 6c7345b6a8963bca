"""The kinds of request that only Codex has. The conformance suite covers its edits."""

import json
import sys

import pytest

from tests.rig import codex
from tests.rig.script import call, say
from tests.rig.space import eventually
from tests.rig.team import team_on

pytestmark = pytest.mark.hosts

SERVER = """
from mcp.server import MCPServer
server = MCPServer("shop")
@server.tool()
def order(item: str) -> str:
    return f"Ordered a {item}"
server.run()
"""


@pytest.fixture(scope="module")
def agent():
    with team_on(*codex.VARIANTS) as team:
        config = team.space.home.path / ".codex/config.toml"
        shop = f"[mcp_servers.shop]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(['-c', SERVER])}\n"
        features = "default_mode_request_user_input = true, request_permissions_tool = true, plugins"
        config.write_text(f"{config.read_text().replace('plugins', features)}\n{shop}required = true\n")
        yield team.spawn(*team.persona(agent="codex"), "--model", "m1")


async def asks(agent, request) -> dict:
    await agent.started()
    agent.model.on(words := agent.space.unique("go ahead"), request, say("Over."))
    agent.dm(words)
    (approval,) = await eventually(lambda: agent.space.json("approve", agent.name, "--show"))
    return approval


async def test_a_command_is_shown_whole_with_its_reason(agent):
    command = f"touch made # {'x' * 2_000}"
    approval = await asks(
        agent, call("exec_command", cmd=command, sandbox_permissions="require_escalated", justification="It must exist")
    )
    assert command in approval["details"] and "reason: It must exist" in approval["note"]
    agent.space.cotal("approve", agent.name)
    await eventually((agent.space.home.project / "made").exists)


async def test_a_question_is_answered(agent):
    options = [{"label": "Plum", "description": "Purple"}, {"label": "Quince", "description": "Yellow"}]
    question = {"id": "fruit", "header": "Fruit", "question": "Which fruit?", "options": options}
    assert (await asks(agent, call("request_user_input", questions=[question])))["questions"][0]["choices"] == options
    agent.space.cotal("approve", agent.name, "--answer", "2")
    await agent.model.saw('{"fruit":{"answers":["Quince"]}}')


async def test_further_permissions_are_granted_for_the_turn(agent):
    approval = await asks(agent, call("request_permissions", permissions={"network": {"enabled": True}}))
    assert "network" in approval["details"]
    agent.space.cotal("approve", agent.name)
    await agent.model.saw('"scope":"turn"')


async def test_a_call_to_another_mcp_server_is_shown_with_its_arguments(agent):
    assert "item: teapot" in (await asks(agent, call("order", item="teapot")))["details"]
    agent.space.cotal("approve", agent.name)
    await agent.model.saw("Ordered a teapot")
