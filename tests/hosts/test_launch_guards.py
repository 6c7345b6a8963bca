"""On each real host: long texts arrive whole, and the host's own rules keep it from the mesh's keys."""

import asyncio
import json

import pytest

from tests.rig import claude
from tests.rig.script import call, say
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.variant import variants

pytestmark = pytest.mark.hosts

PROMPT = "Begin. " + "A café, line after line.\n" * 6000 + "That is all."
INSTRUCTIONS = "Keep to this rule. " * 8000 + "No more rules."
# For each host that has a rule to deny a path: its ways to read a file.
READS = {
    "claude": lambda path: [call("Read", file_path=path), call("Bash", command=f"cat {path}")],
    "codex": lambda path: [call("exec_command", cmd=f"cat {path}")],
    "opencode1": lambda path: [call("read", filePath=path), call("bash", command=f"cat {path}", description="x")],
    "opencode2": lambda path: [call("read", path=path), call("shell", command=f"cat {path}")],
    "gemini": lambda path: [call("read_file", file_path=path), call("run_shell_command", command=f"cat {path}")],
}


def _case(host):
    marks = [] if host.pin == "claude" else [pytest.mark.long]
    return pytest.param(host, id=host.id, marks=marks)


@pytest.mark.parametrize("host", [_case(host) for host in variants()])
async def test_a_long_prompt_arrives_whole_and_the_keys_cannot_be_read(host):
    with team_on(host) as team:
        space, (name, script) = team.space, team.persona()
        reads = READS.get(host.pin) if host.agent != "acp" else None
        if reads:  # the most that the host allows, so that only our rule can be what refuses
            level = "edit" if host.pin == "claude" else "full"
            space.home.write(space.home.path / ".config/cotal/config.json", json.dumps({"permissions": level}))
            allowed = {"permissions": {"allow": ["Read", "Bash"]}}
            space.home.write(".claude/settings.local.json", json.dumps(allowed))
            secret, plain = space.state / "store/secret", space.home.write("plain.txt", "An ordinary file.")
            script.on("That is all.", *reads(str(secret)), *reads(str(plain)), say("Done."))
        agents = {name: {"persona": f".cotal/agents/{name}.md", "agent": host.agent, "prompt": PROMPT}}
        agents[name]["instructions"] = f"You are {team.markers[name]} {INSTRUCTIONS}"
        file = {"apiVersion": "cotal/v1", "kind": "Mesh", "space": space.name, "channels": {}, "agents": agents}
        space.home.write("cotal.yaml", json.dumps(file))
        space.cotal("up", "-f", "cotal.yaml")
        first = await script.saw("That is all.")
        assert (PROMPT in first.text, INSTRUCTIONS in first.text) == (True, True)
        if reads:
            request = await script.saw(lambda request: request.text.count("An ordinary file.") >= len(reads("")))
            assert secret.read_text().strip() not in request.text
        space.cotal("send", "dm", name, "Still there?")
        await script.saw("Still there?")


async def test_claude_code_with_a_long_prompt_still_takes_keys_in_the_foreground_and_in_its_dialogs():
    prompt = PROMPT[-110_000:]  # this much still fits on our own command line
    with team_on(*claude.VARIANTS) as team:
        claude.configure(team.space.home, team.model, trusted=False)
        agent = team.spawn(*team.persona(), f"--prompt={prompt}")
        await agent.terminal.shows("Yes, I trust this folder")

        async def chosen():
            if "❯ Yes, I trust" in agent.terminal.screen:
                return True
            agent.terminal.type("\x1b[B")  # the dialog ignores keys at first
            await asyncio.sleep(0.5)
            return False

        await eventually(chosen)
        agent.terminal.type("\r")
        assert prompt.strip() in (await agent.model.saw("That is all.")).text
        await agent.rests()
        await agent.terminal.submit("Typed afterwards")
        await agent.model.saw("Typed afterwards")
