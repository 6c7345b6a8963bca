"""OpenCode, Hermes and Gemini CLI: a wake beside the host's own with no mesh, and the connector's memory."""

import asyncio
import contextlib
import re

from bench.wakes import PAUSE, sidecar_rows
from cotal.hosts.acp import protocol
from cotal.hosts.opencode.http import Http
from cotal.hosts.sidecar.rpc import Rpc
from tests.rig import gemini, hermes, opencode
from tests.rig.terminal import ENTER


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
        await asyncio.sleep(PAUSE)  # or Enter is taken for part of a paste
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


HOSTS = (
    ("OpenCode 1", opencode.VARIANTS[0], opencode_alone),
    ("OpenCode 2", opencode.VARIANTS[1], opencode_alone),
    ("Hermes", hermes.VARIANTS[0], hermes_alone),
    ("Gemini CLI", gemini.VARIANTS[0], gemini_alone),
)


async def measure(small):
    async for row in sidecar_rows(HOSTS, small):
        yield row
