"""Claude Code: the cost of a hook, and a wake beside the host's own."""

import json
import socket

from bench.peers import Hcom
from bench.row import Row, side_by_side, timed
from bench.stdio import Mcp
from bench.wakes import blocking, wake_row
from cotal.hosts.claude.launch import mcp_server
from cotal.hosts.claude.routes import LAUNCHED
from tests.hosts.claude.team import claude_team
from tests.rig.space import eventually


async def measure(small):
    with claude_team() as team:
        home = team.space.home
        server = mcp_server(LAUNCHED, home.root)
        argv, env = [server["command"], *server["args"]], home.env | {"COTAL_NAME": "hooked", "COTAL_TRANSCRIPT": "1"}
        with Hcom(home) as hcom, Mcp(argv, env, home.project) as connector:
            connector.call("cotal_status")

            def hook_ms():
                return timed(lambda: connector.call("hook", hook_event_name="PostToolBatch", prompt_id="1"))

            ours, theirs = side_by_side(10 if small else 101, hook_ms, hcom.empty_hook_ms)
            yield Row("The hook after a tool call, with an empty inbox", "ms", ours, "hcom", theirs, at_most=0.1)

        agent, alone = await team.spawn(*team.persona()).started(), team.model.script("NO MESH")
        address = home.root / "address"
        hook = {"type": "command", "command": f'printf %s "$CLAUDE_CODE_MESSAGING_SOCKET" > {address}'}
        settings = json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}})
        home.terminal("claude", "--settings", settings, "--append-system-prompt", "NO MESH")
        path = await eventually(lambda: address.exists() and address.read_text())

        def post(text):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(path)
                connection.sendall(json.dumps({"type": "user", "message": {"role": "user", "content": text}}).encode())
                connection.sendall(b"\n")

        rounds = 3 if small else 25  # the socket drops what exceeds a burst of 30
        yield await wake_row("Claude Code", agent, alone, blocking(post), rounds)
