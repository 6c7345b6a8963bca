"""A host whose own limit on a tool's result is set low still shows its model all of the mail."""

import json
import re

import pytest

from tests.rig.script import call
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.variant import variants

pytestmark = [pytest.mark.hosts, pytest.mark.long]

OPENCODE = (".config/opencode/opencode.json", {"tool_output": {"max_bytes": 3000}})
LOW_LIMITS = {
    "opencode1": OPENCODE,
    "opencode2": OPENCODE,
    "gemini": (".gemini/settings.json", {"tools": {"truncateToolOutputThreshold": 3000}}),
    "qwen": (".qwen/settings.json", {"tools": {"truncateToolOutputThreshold": 3000}}),
}


@pytest.mark.parametrize("host", [host for host in variants() if host.pin in LOW_LIMITS], ids=lambda host: host.id)
async def test_a_long_answer_reaches_the_model_whole(host):
    with team_on(host) as team:
        name, limit = LOW_LIMITS[host.pin]
        file = team.space.home.path / name
        file.write_text(json.dumps(json.loads(file.read_text()) | limit))
        agent = await team.spawn(*team.persona(agent=host.agent)).started()
        answer = "many words " * 800 + "and the end"
        async with team.space.mcp(team.space.unique("expert")) as expert:

            async def question():
                return re.search(r' id="([^"]+)"', await expert.call("cotal_inbox"))

            agent.model.on("ask the expert", call("cotal_ask", to=expert.name, text="Tell me all."))
            agent.dm("ask the expert")
            await expert.call("cotal_dm", to=agent.name, text=answer, replyTo=(await eventually(question))[1])
            await agent.model.saw(answer)
