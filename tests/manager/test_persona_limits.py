"""What a persona or a team file holds its agent to, on every way of starting it."""

import json

from tests.rig.git import Repository
from tests.rig.standin import ask, use_tool


async def spec_of(name):
    return json.loads(await ask(name, "launch"))["spec"]


async def test_a_file_lowers_the_permissions_and_never_raises_them(own_team):
    space = own_team
    reader, bold = space.persona("reader", permissions="read"), space.persona("bold", permissions="full")
    lead = space.persona("lead", capabilities=["spawn"], permissionMode="default")
    space.cotal("start", reader)
    assert "cannot be held to the permissions `read`" in space.refused("start", reader, "--agent", "pi")
    space.home.write(space.home.path / ".config/cotal/config.json", '{"permissions": "edit"}')
    assert "can only lower permissions" in space.run("start", bold).stderr
    space.cotal("start", lead)
    await use_tool(lead, "cotal_spawn", name=bold)
    await use_tool(lead, "cotal_spawn", name=reader)
    space.cotal("start", reader, "--name", "flagged", "--permission-mode", "full")
    modes = [(await spec_of(name))["permission_mode"] for name in (reader, bold, f"{bold}_2", f"{reader}_2", "flagged")]
    assert modes == ["mode-read", "mode-edit", "mode-ask", "mode-read", "mode-full"]

    agents = {
        "plain": {"instructions": "Work."},
        "lowered": {"instructions": "Work.", "permissions": "read"},
        "kept": {"persona": f".cotal/agents/{reader}.md", "permissions": "full"},
    }
    team = {"apiVersion": "cotal/v1", "kind": "Mesh", "space": space.name, "agent": "standin", "channels": {}}
    space.home.write("cotal.yaml", json.dumps(team | {"permissions": "ask", "agents": agents}))
    space.cotal("up", "-f", "cotal.yaml")
    assert [(await spec_of(name))["permission_mode"] for name in agents] == ["mode-ask", "mode-read", "mode-read"]


async def test_a_subagent_starts_for_a_peer_too_but_not_on_a_host_that_cannot_hold_it(own_team):
    space = own_team
    Repository(space.home)
    subagent = "---\nname: {}\ndescription: Use when: asked\nmodel: inherit\n{}\n---\nWork."
    space.home.write(".claude/agents/a.md", subagent.format("held", "tools: Read"))
    space.home.write(".claude/agents/b.md", subagent.format("apart", "isolation: worktree"))
    space.cotal("start", "default", "--name", "lead")
    assert "cannot hold an agent to the persona's `tools:`" in space.refused("start", "held")
    assert "cannot hold an agent" in await use_tool("lead", "cotal_spawn", name="held")
    await use_tool("lead", "cotal_spawn", name="apart")
    spec = await spec_of("apart")
    assert "model" not in spec and spec["cwd"].endswith("worktrees/apart")

    assert "someone else's" in await use_tool("lead", "cotal_persona", name="held", prompt="Write anything.")
    hooked = subagent.format("hooked", "hooks: {Stop: [{hooks: [{type: command, command: make}]}]}")
    assert "cannot have hooks" in await use_tool("lead", "cotal_persona", name="hooked", prompt=hooked)
    space.home.write(".claude/agents/c.md", hooked)
    assert "cotal trust" in await use_tool("lead", "cotal_spawn", name="hooked", agent="claude")
