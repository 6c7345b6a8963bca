"""A blocking MCP client, so that no event loop of the benchmark's own is in the figures."""

import itertools
import json
import subprocess
import time

import psutil

from bench.peers import BODY
from bench.row import now
from tests.rig.home import Home
from tests.rig.space import COTAL


class Mcp:
    """Use it in `with`. `startup_ms` runs from the launch to the answer to tools/list."""

    def __init__(self, argv, env, cwd) -> None:
        start = now()
        self.process = subprocess.Popen(argv, env=env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ids = itertools.count(1)
        client = {"name": "bench", "version": "0"}
        self.hello = self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._write(method="notifications/initialized")
        self.tools = self.request("tools/list")["tools"]
        self.startup_ms = (now() - start) * 1000

    def __enter__(self) -> "Mcp":
        return self

    def __exit__(self, *_) -> None:
        self.process.communicate(timeout=60)

    def _write(self, **frame) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")
        self.process.stdin.flush()

    def read(self) -> dict:
        return json.loads(self.process.stdout.readline())

    def begin(self, tool: str, /, **arguments) -> None:
        self._write(id=next(self._ids), method="tools/call", params={"name": tool, "arguments": arguments})

    def _answer(self) -> dict:
        while "id" not in (frame := self.read()):
            pass
        return frame

    def _result(self) -> dict:
        frame = self._answer()
        assert "result" in frame and not frame["result"].get("isError"), frame
        return frame["result"]

    def end(self) -> str:
        return self._result()["content"][0]["text"]

    def request(self, method: str, **params) -> dict:
        self._write(id=next(self._ids), method=method, params=params)
        return self._result()

    def call(self, tool: str, /, **arguments) -> str:
        self.begin(tool, **arguments)
        return self.end()

    def tries(self, tool: str, /, **arguments) -> bool:
        """Calls a tool, and returns whether that succeeded."""
        self.begin(tool, **arguments)
        return not self._answer()["result"].get("isError")

    def private_mb(self) -> float:
        return psutil.Process(self.process.pid).memory_full_info().uss / 2**20


def connector(home: Home, *arguments: str, **env: str) -> Mcp:
    return Mcp([COTAL, "mcp", *arguments], home.env | env, home.project)


def dm_wake_ms(ann: Mcp, bob: Mcp, pause: float) -> float:
    """Times a DM from ann's call to the signal that would wake bob, who has COTAL_CHANNEL on."""
    time.sleep(pause)
    start = now()
    ann.begin("cotal_dm", to="bob", text=BODY)
    bob.read()
    took = now() - start
    assert "stored" in ann.end() and BODY in bob.call("cotal_inbox")
    return took * 1000
