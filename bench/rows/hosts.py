"""Each host other than Claude Code: a wake beside the host's own with no mesh, and the connector's memory."""

import asyncio
import contextlib
import itertools
import json
import re
import socket

from websockets.sync.client import unix_connect

from bench.row import Row
from bench.wakes import blocking, wake_row
from cotal.hosts.acp import protocol
from cotal.hosts.opencode.http import Http
from cotal.hosts.sidecar.rpc import Rpc
from tests.rig import codex, gemini, hermes, opencode, pi
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.terminal import ENTER

PI_EXTENSION = """
import { createServer } from "node:net";
export default (pi) => pi.on("session_start", () => {
  const wake = (text) =>
    pi.sendMessage({ customType: "wake", content: `${text}`, display: true }, { triggerTurn: true });
  createServer((socket) => socket.on("data", wake)).listen(process.env.WAKE);
});
"""


@contextlib.asynccontextmanager
async def codex_alone(home, _):
    path, ids = home.root / "codex", itertools.count(1)
    home.terminal("codex", "app-server", "--listen", f"unix://{path}")
    await eventually(path.exists)
    with await asyncio.to_thread(unix_connect, str(path), compression=None, max_queue=None) as server:

        def call(method, **params):
            server.send(json.dumps({"id": (key := next(ids)), "method": method, "params": params}))
            return next(frame for frame in map(json.loads, server) if frame.get("id") == key)["result"]

        call("initialize", clientInfo={"name": "bench", "version": "0"})
        thread = call("thread/start")["thread"]["id"]
        note = {
            "type": "message",
            "role": "developer",
            "content": [{"type": "input_text", "text": "Hello."}],
        }
        call("thread/inject_items", threadId=thread, items=[note])
        await home.terminal("codex", "resume", "--remote", f"unix://{path}", thread).shows("for shortcuts")
        yield blocking(lambda text: call("turn/start", threadId=thread, input=[{"type": "text", "text": text}]))


@contextlib.asynccontextmanager
async def pi_alone(home, _):
    path, extension = home.root / "pi", home.write(home.root / "wake.mjs", PI_EXTENSION)
    home.terminal("pi", "--extension", extension, WAKE=str(path))
    await eventually(path.exists)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        yield blocking(lambda text: connection.sendall(text.encode()))


@contextlib.asynccontextmanager
async def opencode_alone(home, host):
    """Runs the host with no mesh, and yields `prepare(text)`, which gives the action to time."""
    server = home.terminal("opencode", "serve", "--port", "0", OPENCODE_SERVER_PASSWORD="made-up")
    http = Http(int(re.search(r"127\.0\.0\.1:(\d+)", await server.shows("listening on"))[1]), "made-up")
    if host.pin == "opencode1":
        session = (await http.call("POST", "/session", {}, result=dict))["id"]
        path, attach = f"/session/{session}/prompt_async", "attach"
    else:
        session = (await http.call("POST", "/api/session", {}, result=dict))["data"]["id"]
        path, attach = f"/api/session/{session}/prompt", "--server"
    # The agent has a terminal UI too, which takes a share of the processors to draw each prompt.
    screen = home.terminal("opencode", attach, http.url, "--session", session, OPENCODE_SERVER_PASSWORD="made-up")
    await screen.shows("Build")

    async def prepare(text):
        body = {"parts": [{"type": "text", "text": text}]} if host.pin == "opencode1" else {"text": text}
        return http.send("POST", path, body)

    yield prepare


@contextlib.asynccontextmanager
async def hermes_alone(home, _):
    terminal = home.terminal("hermes", "chat", "--cli")
    await terminal.shows("❯")

    async def enter():
        terminal.type(ENTER)

    async def prepare(text):
        terminal.type(text)
        await asyncio.sleep(0.7)  # or Enter is taken for part of a paste
        return enter()

    yield prepare


@contextlib.asynccontextmanager
async def gemini_alone(home, _):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.DEVNULL}
    agent = await asyncio.create_subprocess_exec("gemini", "--acp", env=home.env, cwd=home.project, **pipes)
    rpc = Rpc.over_lines("Gemini CLI", agent.stdout, agent.stdin)
    serving = asyncio.create_task(rpc.serve())
    try:
        await rpc.call("initialize", {"protocolVersion": protocol.VERSION}, protocol.Initialized)
        session = await rpc.call("session/new", {"cwd": str(home.project), "mcpServers": []}, protocol.SessionReply)

        async def prepare(text):
            prompt = {"sessionId": session.session_id, "prompt": [{"type": "text", "text": text}]}
            return rpc.call("session/prompt", prompt, protocol.PromptReply)

        yield prepare
    finally:
        agent.stdin.close()
        await agent.wait()
        await serving


HOSTS = (  # the last of each runs the host with no mesh
    ("Codex", codex.VARIANTS[0], codex_alone),
    ("pi", pi.VARIANTS[0], pi_alone),
    ("OpenCode 1", opencode.VARIANTS[0], opencode_alone),
    ("OpenCode 2", opencode.VARIANTS[1], opencode_alone),
    ("Hermes", hermes.VARIANTS[0], hermes_alone),
    ("Gemini CLI", gemini.VARIANTS[0], gemini_alone),
)


async def measure(small):
    for title, host, alone in HOSTS:
        with team_on(host) as team:
            agent = await team.spawn(*team.persona(agent=host.agent)).started()
            async with alone(team.space.home, host) as own:
                yield await wake_row(title, agent, team.model.default, own, 2 if small else 19)
            megabytes = agent.connector.memory_full_info().uss / 2**20
            yield Row(f"{title}: connector's private memory", "MB", megabytes, "limit", 30, at_most=1, minor=True)
