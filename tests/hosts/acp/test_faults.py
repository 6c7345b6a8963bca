"""Faults that no pinned agent shows on demand, played by the smallest program that speaks ACP."""

import sys

import pytest

from tests.rig.space import eventually

AGENT = """#!{python}
import json, subprocess, sys

def send(file=sys.stdout, **frame):
    print(json.dumps(dict(jsonrpc="2.0", **frame)), file=file, flush=True)

for request in map(json.loads, sys.stdin):
    if request.get("method") == "session/new" and "loads-tools" in sys.argv:
        server = request["params"]["mcpServers"][0]
        tools = subprocess.Popen([server["command"], *server["args"]], stdin=-1, stdout=-3, text=True)
        send(tools.stdin, id=1, method="tools/list")
    if request.get("method") == "session/prompt":
        send(method="session/update", params=dict(update=dict(sessionUpdate="agent_message_chunk", renamed="Hi.")))
    else:
        send(id=request["id"], result=dict(protocolVersion=1, sessionId="one"))
"""


def spawn(space, *flags):
    program = space.home.write(space.unique("agent"), AGENT.format(python=sys.executable))
    program.chmod(0o700)
    name = space.persona("acp", agent="acp")
    return name, space.home.terminal("cotal", "spawn", name, *flags, COTAL_ACP_BIN=str(program))


async def test_an_event_that_has_changed_its_shape_is_named_on_the_roster(space):
    name, terminal = spawn(space, "--opt", "args=loads-tools")
    await terminal.shows("is ready")
    space.cotal("send", "dm", name, "Hello.")
    await eventually(lambda: "host not understood: session/update" in space.cotal("roster"))
    await terminal.submit("/exit")
    assert await terminal.exited() == 0


@pytest.mark.long
async def test_an_agent_that_loads_no_tools_is_ended_with_that_reason(space):
    _, terminal = spawn(space)
    await terminal.shows("did not load Cotal's tools")
    assert await terminal.exited() == 1
