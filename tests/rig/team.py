"""A mesh with real agent hosts on it."""

import contextlib
from dataclasses import dataclass, field

import psutil

from cotal.features.receipts.contract import RECEIPTS, ReceiptQuery
from cotal.mesh.client import connect
from cotal.system.process_facts import running
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import Script
from tests.rig.space import Space, eventually
from tests.rig.terminal import Terminal
from tests.rig.variant import Variant


@dataclass
class Member:
    space: Space
    name: str
    model: Script
    terminal: Terminal

    async def presence(self, check=lambda _: True, **wanted):
        """Waits until the agent's published presence has these fields."""
        seen = None
        async with connect(self.space.login()) as client:

            async def probe():
                nonlocal seen
                rows = await client.directory.roster()
                seen = next((row.presence for row in rows if row.entry.name == self.name), None)
                return seen and all(getattr(seen, key) == value for key, value in wanted.items()) and check(seen)

            with contextlib.suppress(TimeoutError):
                await eventually(probe)
                return seen
        raise AssertionError(f"{self.name} never had {wanted}: {seen}\n{self.terminal.screen}")

    async def holds(self, unread: int):
        return await self.presence(unread=unread)

    async def rests(self):
        return await self.presence(status="idle", unread=0, fault=None)

    async def started(self):
        await self.presence(lambda presence: presence.conversation, status="idle")
        return self

    def dm(self, text: str) -> None:
        self.space.cotal("send", "dm", self.name, "-", stdin=text)

    async def receipt(self, gist: str) -> str:
        """Returns the state of the message to this agent that begins with these words."""
        async with connect(self.space.login()) as client:
            rows = (await client.call(RECEIPTS, ReceiptQuery(to=self.name))).receipts
        return next((row.state for row in rows if row.gist.startswith(gist)), "")

    def times_shown(self, text: str) -> int:
        return self.model.requests[-1].text.count(text)

    @property
    def connector(self) -> psutil.Process:
        """The process that runs a module of `cotal.hosts`. A stand-in only names one, further on in its command."""
        family = filter(running, self.terminal.descendants())
        return next(p for p in family if "".join(p.cmdline()[3:4]).startswith("cotal.hosts."))


@dataclass
class Team:
    space: Space
    model: Model
    markers: dict[str, str] = field(default_factory=dict)  # by name, the words that only that persona holds

    def persona(self, **keys) -> tuple[str, Script]:
        marker = self.space.unique("persona") + "."
        name = self.space.persona("agent", f"You are {marker}", **keys)
        self.markers[name] = marker
        return name, self.model.script(marker)

    def spawn(self, name: str, script: Script, *flags: str, **env: str) -> Member:
        return Member(self.space, name, script, self.space.home.terminal("cotal", "spawn", name, *flags, **env))


@contextlib.contextmanager
def team_on(*hosts: Variant):
    """Starts a mesh on a machine that has these hosts, set up to use one scripted model."""
    with Model() as model, Home(*(host.pin for host in hosts)) as home:
        for host in hosts:
            host.configure(home, model)
        with Space(home) as space:
            try:
                yield Team(space, model)
            finally:
                home.close_terminals()
