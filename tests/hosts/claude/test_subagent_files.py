"""A real Claude Code that is started from a subagent file, or beside another agent."""

import json
import sys

import pytest

from tests.hosts.claude.team import claude_team
from tests.manager.test_inheritance import SERVER
from tests.rig.script import call, say
from tests.rig.space import eventually

pytestmark = pytest.mark.hosts

LEFT = "\x1b[D"


@pytest.fixture(scope="module")
def team():
    with claude_team() as team:
        yield team


def subagent(team, lines: str):
    name = team.space.unique("sub")
    text = f"---\nname: {name}\ndescription: Use when: asked\nmodel: inherit\n{lines}\n---\nYou are {name}."
    team.space.home.write(f".claude/agents/file-{name}.md", text)
    return name, team.model.script(f"You are {name}.")


@pytest.mark.long
async def test_an_agent_has_only_the_listed_tools_and_ours_also_once_it_is_resumed(team):
    name, script = subagent(team, "tools: Read, Grep, Glob")
    file = team.space.home.project / "written.txt"
    script.on("Write it", call("Write", file_path=str(file), content="x"), call("cotal_dm", to="operator", text="No."))
    team.space.cotal("start", name, "--permission-mode", "edit", "--wait", "120")
    team.space.cotal("send", "dm", name, "Write it")
    request = await script.saw("DM stored")
    assert {tool for tool in request.tools if not tool.startswith("mcp__cotal__cotal_")} == {"Read", "Grep", "Glob"}
    assert "inherit" not in request.model and not file.exists()

    assert [row["running"] for row in team.space.json("personas", "--running") if row["persona"] == name] == [True]

    team.space.cotal("down")
    team.space.cotal("up")
    team.space.cotal("resume", name)
    team.space.cotal("send", "dm", name, "Are you back?")
    assert (await script.saw("Are you back?")).tools == request.tools
    team.space.cotal("stop", name)


async def test_hooks_servers_skills_and_the_first_prompt_apply_once_they_are_approved(team):
    home = team.space.home
    home.write(".claude/skills/style/SKILL.md", "---\nname: style\ndescription: d\n---\nPrefer short words.")
    keys = {
        "disallowedTools": "Bash",
        "skills": ["style"],
        "effort": "low",
        "permissionMode": "dontAsk",
        "initialPrompt": "Begin here.",
        "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]},
        "mcpServers": [{"wiki": {"command": sys.executable, "args": ["-c", SERVER], "env": {"TOOL": "lookup"}}}],
    }
    name, script = subagent(team, "\n".join(f"{key}: {json.dumps(value)}" for key, value in keys.items()))
    assert "cotal trust" in team.space.refused("start", name)
    team.space.cotal("trust", "--yes")
    agent = team.spawn(name, script)
    request = await script.saw("Begin here.")
    assert "Prefer short words." in request.system and request.body["output_config"]["effort"] == "low"
    assert "Write" in request.tools and "Bash" not in request.tools
    await eventually((home.project / "hooked").exists)
    await agent.terminal.shows("don't ask on")
    agent.dm("Look it up")
    assert "mcp__wiki__lookup" in str((await script.saw("Look it up")).body)
    agent.terminal.close()


async def test_an_agent_that_may_only_read_still_answers_its_mail(team):
    name, script = team.persona(permissions="read")
    script.on("Report", call("cotal_dm", to="operator", text="Fine."))
    agent = await team.spawn(name, script).started()
    await agent.terminal.shows("plan mode on")
    agent.dm("Report")
    await script.saw("DM stored")
    script.on("Fetch", call("Bash", command="touch fetched"))
    agent.dm("Fetch")
    await agent.presence(status="waiting")
    agent.terminal.close()


async def test_the_left_arrow_leaves_each_agent_itself(team):
    agents = [team.spawn(*team.persona()) for _ in range(2)]
    for agent in agents:
        agent.model.on("Hello", say("Hello to you."))
        await agent.started()
        agent.dm("Hello")
        await agent.terminal.shows("Hello to you.")
        await agent.rests()
        assert "for agents" not in agent.terminal.screen
        agent.terminal.type(LEFT * 2)
        await agent.terminal.submit("Typed after the arrow")
        assert "Hello to you." in (await agent.model.saw("Typed after the arrow")).text
    for agent in agents:
        agent.dm(f"For {agent.name} alone")
        await agent.model.saw(f"For {agent.name} alone")
        await agent.rests()
    assert [agent.times_shown(" alone") - agent.model.requests[0].text.count(" alone") for agent in agents] == [1, 1]
