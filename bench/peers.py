"""What Cotal is measured against: hcom, a minimal Node connector, and the bare broker."""

import asyncio
import contextlib
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nats

from bench.row import now, timed
from cotal.broker.binary import find_broker
from tests.rig.home import Home
from tests.rig.install import Pin, cached
from tests.rig.terminal import Terminal

BODY = "x" * 200

_HCOM = Pin(pip=("hcom==0.7.31",), commands={"hcom": "venv/bin/hcom"})
_NODE = Pin(
    npm=(
        "@modelcontextprotocol/sdk@1.32.3",
        "@nats-io/jetstream@3.4.0",
        "@nats-io/transport-node@3.4.0",
        "esbuild@0.28.2",
        "zod@4.6.7",
    ),
    commands={"esbuild": "node_modules/.bin/esbuild"},
)

# Takes Claude Code's place under hcom's launcher: it hands over its environment, and lives until that is deleted.
_STAND_IN = f"""#!{sys.executable}
import json, os, pathlib, sys, time
if "--version" in sys.argv:
    sys.exit(print("2.1.230 (Claude Code)"))
note = pathlib.Path.home() / "launched.json"
note.with_suffix(".tmp").write_text(json.dumps(dict(os.environ)))
note.with_suffix(".tmp").rename(note)
for _ in range(3000):
    time.sleep(0.2)
    if not note.exists():
        break
"""


def run(argv, env, stdin: str = "") -> str:
    return subprocess.run(
        argv, env=env, cwd=env["HOME"], input=stdin, text=True, capture_output=True, check=True
    ).stdout


def node_reference() -> list[str]:
    """Returns the command line of bench/node_reference, bundled as its authors would ship it."""
    tools = cached("node-reference", _NODE)
    shutil.copy(Path(__file__).with_name("node_reference") / "server.mjs", tools.parent)
    bundle = ["server.mjs", "--bundle", "--platform=node", "--format=cjs", "--outfile=server.cjs", "--log-level=error"]
    subprocess.run([tools / "esbuild", *bundle], cwd=tools.parent, check=True)
    return [shutil.which("node"), str(tools.parent / "server.cjs")]


def _hcom_environment(home: Home) -> dict[str, str]:
    home.write(home.path / ".hcom/.tmp/flags/update_check", "")  # a fresh stamp, so it looks for no update
    path = f"{cached('hcom', _HCOM)}:{home.env['PATH']}"
    return home.env | {"PATH": path, "HCOM_DIR": str(home.path / ".hcom"), "DO_NOT_TRACK": "1"}


class HcomOnClaude:
    """hcom with the real Claude Code, in a terminal."""

    def __init__(self, home: Home) -> None:
        self._home, self._env = home, _hcom_environment(home)
        run(["hcom", "start", "--as", "alpha"], self._env)

    def launch(self, system_prompt: str) -> tuple[str, Terminal]:
        """Starts an agent, and returns once hcom takes mail for it."""
        with contextlib.closing(sqlite3.connect(self._home.path / ".hcom/hcom.db")) as database:

            def names() -> set[str]:  # `hcom list` would take processor time from the launch
                return {name for (name,) in database.execute("SELECT name FROM instances WHERE status = 'listening'")}

            before, deadline = names(), now() + 60
            terminal = self._home.terminal("hcom", "claude", "--append-system-prompt", system_prompt, **self._env)
            while not (new := names() - before - {"alpha"}):
                assert now() < deadline, terminal.screen
                time.sleep(0.01)
        return new.pop(), terminal

    def send(self, to: str, text: str) -> None:
        run(["hcom", "send", f"@{to}", "--name", "alpha", "--", text], self._env)


class Hcom:
    """hcom through its own interfaces: its command line, and the hooks that it gives Claude Code."""

    def __init__(self, home: Home) -> None:
        self._note = home.path / "launched.json"
        home.write(home.root / "stand-in/claude", _STAND_IN).chmod(0o755)
        self._env = _hcom_environment(home)
        self._env["PATH"] = f"{home.root / 'stand-in'}:{self._env['PATH']}"
        transcript = home.write(home.path / "transcript.jsonl", "")
        self._event = {"session_id": str(uuid.uuid4()), "transcript_path": str(transcript), "cwd": str(home.path)}

    def __enter__(self) -> "Hcom":
        run(["hcom", "start", "--as", "alpha"], self._env)
        run(["hcom", "start", "--as", "beta"], self._env)
        run(["hcom", "claude", "--headless", "--json"], self._env)
        deadline = now() + 30
        while not self._note.exists() and now() < deadline:
            time.sleep(0.05)
        self._agent = json.loads(self._note.read_text()) | {"CLAUDECODE": "1"}
        self._hook("sessionstart", "SessionStart", source="startup")
        return self

    def __exit__(self, *_) -> None:
        self._note.unlink()
        time.sleep(1.5)  # its wrapper follows the stand-in out

    def _hook(self, command: str, event: str, **fields) -> str:
        return run(["hcom", command], self._agent, json.dumps({**self._event, "hook_event_name": event, **fields}))

    def send(self, to: str = "beta") -> None:
        run(["hcom", "send", f"@{to}", "--name", "alpha", "--", BODY], self._env)

    def empty_hook_ms(self) -> float:
        tool = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_response": {"stdout": ""}}
        return timed(lambda: self._hook("post", "PostToolUse", **tool))

    def wake_ms(self, pause: float) -> float:
        """Times a wake. Its Claude plug-in keeps a long poll open, and submits a prompt when that returns."""
        self._hook("poll", "Stop")
        poll = ["hcom", "claude-mod-poll", "--session-id", self._event["session_id"]]
        with ThreadPoolExecutor(1) as pool:
            woken = pool.submit(lambda: (run(poll, self._agent), now()))
            time.sleep(pause)
            start = now()
            self.send(self._agent["HCOM_INSTANCE_NAME"])
            answer, end = woken.result()
        assert json.loads(answer)["wake"] and BODY in self._hook(
            "userpromptsubmit", "UserPromptSubmit", prompt="<hcom>"
        )
        return (end - start) * 1000


@contextlib.contextmanager
def bare_broker(home: Home):
    """Yields the URL of a nats-server with fsync on and no auth, whose stream BENCH takes `bench.>`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    jetstream = {"store_dir": str(home.root / "bare"), "sync_interval": "always"}
    config = home.write(
        home.root / "bare.conf", json.dumps({"listen": f"127.0.0.1:{port}", "jetstream": jetstream}, indent=1)
    )

    async def add_stream() -> None:
        async with await nats.connect(f"nats://127.0.0.1:{port}") as client:
            await client.jetstream().add_stream(name="BENCH", subjects=["bench.>"])

    with subprocess.Popen([find_broker(), "-c", config], stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr if "Server is ready" in line)
            with ThreadPoolExecutor(1) as pool:  # the caller may be inside an event loop
                pool.submit(asyncio.run, add_stream()).result()
            yield f"nats://127.0.0.1:{port}"
        finally:
            server.terminate()


class RawNats:
    """nats-py on the bare broker, with sender and reader in one process: the floor under any mesh."""

    def __init__(self, url: str) -> None:
        self._runner = asyncio.Runner()
        self._client = self._runner.run(nats.connect(url))
        self._streams = self._client.jetstream()
        self._reader = self._runner.run(self._streams.subscribe("bench.wake", manual_ack=True))

    def __enter__(self) -> "RawNats":
        return self

    def __exit__(self, *_) -> None:
        self._runner.run(self._client.close())
        self._runner.close()

    def sends_per_second(self, count: int) -> float:
        async def send_all() -> None:
            for _ in range(count):
                await self._streams.publish("bench.rate", BODY.encode())

        return count * 1000 / timed(lambda: self._runner.run(send_all()))

    def wake_ms(self, pause: float) -> float:
        async def once() -> float:
            await asyncio.sleep(pause)
            start = now()
            await self._client.publish("bench.wake", BODY.encode())
            message = await self._reader.next_msg(10)
            took = now() - start
            await message.ack()
            return took * 1000

        return self._runner.run(once())
