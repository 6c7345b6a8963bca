"""Codex and pi: a wake beside the host's own, and the sidecar's memory."""

import asyncio
import contextlib
import itertools
import json
import socket

from websockets.sync.client import unix_connect

from bench.wakes import blocking, sidecar_rows
from tests.rig import codex, pi
from tests.rig.space import eventually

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


HOSTS = (("Codex", codex.VARIANTS[0], codex_alone), ("pi", pi.VARIANTS[0], pi_alone))


async def measure(small):
    async for row in sidecar_rows(HOSTS, small):
        yield row
