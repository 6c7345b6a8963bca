"""A real mesh in a fresh home, and the ways in that users have: the command line, MCP and the Python API."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
from msgspec.structs import replace

from cotal.broker.signing import SigningKeys
from cotal.mesh.link import Link
from cotal.wire.keys import Credential
from cotal.wire.login import Login
from tests.rig.home import Home
from tests.rig.install import WINDOWS

COTAL = str(Path(sys.executable).with_stem("cotal") if WINDOWS else Path(sys.executable).with_name("cotal"))
TIMEOUT = 60
_KILL = signal.SIGTERM if WINDOWS else signal.SIGKILL


async def eventually(probe, seconds=TIMEOUT):
    """Waits for state that no event announces, such as a roster row. `probe` may be async."""
    async with asyncio.timeout(seconds):
        while True:
            found = probe()
            if found := await found if asyncio.iscoroutine(found) else found:
                return found
            await asyncio.sleep(0.05)


class Space:
    """Use it in `with`: entering runs `cotal up` in the home's project, and leaving runs `cotal down`."""

    def __init__(self, home: Home, *up_arguments: str, program: str = COTAL) -> None:
        self._program = program
        self.home = home
        self._up_arguments = up_arguments
        self._names = itertools.count(1)

    def __enter__(self) -> "Space":
        try:
            self.up()
        except BaseException:
            self.run("down")
            raise
        return self

    def __exit__(self, *_) -> None:
        self.cotal("down", "--space", self.name)

    def up(self) -> None:
        self.cotal("up", *self._up_arguments)
        status = self.json("status")
        self.name, self.url, self.pids, self.state = (
            status["space"],
            status["url"],
            status["pids"],
            Path(status["state"]),
        )

    def run(self, *arguments, stdin="", cwd=None, **env) -> subprocess.CompletedProcess:
        return subprocess.run(
            [self._program, *map(str, arguments)],
            env=self.home.env | env,
            cwd=cwd or self.home.project,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=150,
            check=False,
        )

    def cotal(self, *arguments, **options) -> str:
        """Runs a command that must succeed, and gives its stdout."""
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self.cotal(*arguments, "--json", **options))

    def refused(self, *arguments, **options) -> str:
        """Runs a command that must fail with one line and no traceback, and gives that line."""
        done = self.run(*arguments, **options)
        assert done.returncode != 0, done.stdout
        assert done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    def unique(self, stem: str) -> str:
        """Returns a name for a peer, channel or role that no other test on this mesh uses."""
        return f"{stem}{next(self._names)}"

    def persona(self, stem: str, text: str = "", **keys) -> str:
        """Writes an agent file under a unique name, and gives the name."""
        name = self.unique(stem)
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in {"name": name, **keys}.items())
        self.home.write(f".cotal/agents/{name}.md", f"---\n{lines}---\n{text}\n")
        return name

    def login(self, creds: str | Path | None = None) -> Login:
        """Returns a login for `cotal.mesh.client.connect`: without a file, the operator's."""
        file = Path(creds or next(self.state.glob("*store/operator.creds")))
        return Login(servers=(self.url,), credential=Credential.parse(file.read_text(), str(file)))

    def trusted_credential(self, *, system: bool = False) -> Credential:
        """Returns the registry's own credential, for the JetStream API or for the broker's system account."""
        keys = SigningKeys(bytes.fromhex((self.state / "store/secret").read_text()), self.name)
        return keys.trusted_credential(keys.system_account if system else keys.space_account)

    def trusted_link(self, *, system: bool = False) -> Link:
        return Link(replace(self.login(), credential=self.trusted_credential(system=system)))

    def mint(self, name: str, *arguments: str) -> Path:
        return Path(self.cotal("mint", name, *arguments).strip())

    def kill(self, process: str) -> None:
        """SIGKILLs the `broker` or the `daemon`. `up` brings it back."""
        victim = psutil.Process(self.pids[process])
        victim.kill()
        with contextlib.suppress(psutil.NoSuchProcess):
            while victim.status() != psutil.STATUS_ZOMBIE or victim.num_threads() > 1:
                psutil.wait_procs([victim], timeout=0.02)

    @contextlib.asynccontextmanager
    async def mcp(self, *arguments: str, joined: bool = True, **env: str):
        """Yields a running `cotal mcp`, past its handshake and, unless told otherwise, on the roster."""
        process = await asyncio.create_subprocess_exec(
            *(COTAL, "mcp", *arguments),
            env=self.home.env | env,
            cwd=self.home.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            limit=1 << 24,
        )
        connector = Connector(process, arguments[0] if arguments else "")
        reading = asyncio.create_task(connector.read())
        try:
            connector.hello = await connector.request("initialize", protocolVersion="2025-11-25", capabilities={})
            connector.tools = (await connector.request("tools/list"))["result"]["tools"]
            if joined:
                await connector.call("cotal_status")
            yield connector
        finally:
            process.stdin.close()
            if not WINDOWS:
                connector.signal(signal.SIGCONT)
            try:
                await asyncio.wait_for(process.wait(), TIMEOUT)
            finally:
                connector.signal(_KILL)
                await reading


class Connector:
    """A bare MCP client, which can also misbehave."""

    def __init__(self, process: asyncio.subprocess.Process, name: str) -> None:
        self.process = process
        self.name = name
        self.unasked: asyncio.Queue[dict] = asyncio.Queue()  # notifications, and errors that name no request
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future] = {}

    async def read(self) -> None:
        async for line in self.process.stdout:
            frame = json.loads(line)
            if answer := self._waiting.pop(frame.get("id"), None):
                answer.set_result(frame)
            else:
                self.unasked.put_nowait(frame)

    def signal(self, number: int) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    async def kill(self) -> None:
        self.signal(_KILL)
        await self.process.wait()

    def write(self, **frame) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")

    async def request(self, method: str, **params) -> dict:
        request = next(self._ids)
        answer = self._waiting[request] = asyncio.get_running_loop().create_future()
        self.write(id=request, method=method, params=params)
        return await asyncio.wait_for(asyncio.shield(answer), TIMEOUT)

    async def _tool(self, tool: str, arguments: dict, *, fails: bool) -> str:
        result = (await self.request("tools/call", name=tool, arguments=arguments))["result"]
        assert result["isError"] is fails, result
        return result["content"][0]["text"]

    async def call(self, tool: str, /, **arguments) -> str:
        return await self._tool(tool, arguments, fails=False)

    async def refused(self, tool: str, /, **arguments) -> str:
        return await self._tool(tool, arguments, fails=True)

    async def woken(self) -> dict:
        """Waits for the next channel notification, and returns its parameters."""
        return (await asyncio.wait_for(self.unasked.get(), TIMEOUT))["params"]
