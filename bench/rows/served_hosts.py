"""OpenCode, Hermes and Gemini CLI: a wake beside the host's own with no mesh, and the connector's memory."""

import asyncio
import contextlib
import re

from bench.peers import BODY
from bench.row import Row, now, side_by_side
from bench.stdio import Mcp
from cotal.hosts.acp import protocol
from cotal.hosts.opencode.http import Http
from cotal.hosts.sidecar.rpc import Rpc
from tests.rig import gemini, hermes, opencode
from tests.rig.space import COTAL
from tests.rig.team import team_on
from tests.rig.terminal import ENTER

PAUSE = 0.7  # for the turn before to end


@contextlib.asynccontextmanager
async def opencode_alone(home, host):
    """Each of these gives `prepare(text)`, which gives the action to time."""
    server = home.terminal("opencode", "serve", "--port", "0", OPENCODE_SERVER_PASSWORD="made-up")
    http = Http(int(re.search(r"127\.0\.0\.1:(\d+)", await server.shows("listening on"))[1]), "made-up")
    if host.pin == "opencode1":
        path = f"/session/{(await http.call('POST', '/session', {}, result=dict))['id']}/prompt_async"
    else:
        path = f"/api/session/{(await http.call('POST', '/api/session', {}, result=dict))['data']['id']}/prompt"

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
        session = await rpc.call("session/new", {"cwd": str(home.project), "mcpServers": []}, protocol.Opened)

        async def prepare(text):
            prompt = {"sessionId": session.session_id, "prompt": [{"type": "text", "text": text}]}
            return rpc.call("session/prompt", prompt, protocol.Answered)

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
    for title, host, alone in HOSTS:
        with team_on(host) as team:
            for row in await compare(title, team, host, alone, 3 if small else 25):
                yield row


async def compare(title, team, host, alone, rounds):
    home, loop = team.space.home, asyncio.get_running_loop()
    agent = await team.spawn(*team.persona(agent=host.agent)).started()

    async def wake_ms(prepare, script):
        await asyncio.sleep(PAUSE)
        text, since = f"{BODY} {now()}", len(script.requests)
        action, start = await prepare(text), now()
        await action
        return ((await script.saw(text, since)).at - start) * 1000

    def sampler(*arguments):
        return lambda: asyncio.run_coroutine_threadsafe(wake_ms(*arguments), loop).result()

    with Mcp([COTAL, "mcp", "sender"], home.env, home.project) as sender:
        sender.call("cotal_status")

        async def dm(text):
            return asyncio.to_thread(sender.call, "cotal_dm", to=agent.name, text=text)

        async with alone(home, host) as own:
            samplers = sampler(dm, agent.model), sampler(own, team.model.default)
            ours, theirs = await asyncio.to_thread(side_by_side, rounds, *samplers)
    allowed = round(max(1.1, 1 + 10 / theirs), 2)
    return [
        Row(f"{title}: DM to model request", "ms", ours, "its own wake", theirs, at_most=allowed),
        Row(f"{title}: connector's private memory", "MB", agent.connector.memory_full_info().uss / 1e6, "limit", 30, 1),
    ]
