"""A real connector in the test's own process, whose host the test plays event by event."""

import asyncio
import contextlib
import functools
import itertools
import json

from cotal.agent.identity import Identity
from cotal.agent.session import Session
from cotal.features.receipts import contract as receipts
from cotal.mesh.client import connect
from cotal.tools.catalog import TOOLS
from cotal.tools.protocol import ToolListing
from cotal.tools.server import Server
from cotal.wire.registry import Applicant
from cotal.wire.rights import Rights
from cotal.workspace.personas import Persona
from tests.rig.home import Home
from tests.rig.space import TIMEOUT, Space, eventually

LOOP_LIMIT = 6


@contextlib.contextmanager
def impatient_space(*hosts, **mail):
    """Starts a mesh on which mail is stuck, and a turn stalled, after a second."""
    policy = {"stuckAfter": "1s", "stalledAfter": "1s", "loopLimit": LOOP_LIMIT} | mail
    with Home(*hosts) as home:
        home.write(".cotal/config.json", json.dumps({"mail": policy}))
        with Space(home) as space:
            yield space


class Puppet:
    def __init__(self, session: Session, wakes: asyncio.Queue, entry, space: Space, login) -> None:
        self._space, self._login = space, login
        self.session, self.peer, self.wakes = session, session.peer, wakes
        self.name, self.id = entry.name, entry.id
        self._server = Server(session, ToolListing(TOOLS), self._answered)
        self._ids = itertools.count(1)
        self._waiting = {}
        self._results = []

    def _answered(self, line: bytes) -> None:
        frame = json.loads(line)
        self._waiting.pop(frame["id"]).set_result(frame["result"])

    async def _tool(self, tool, arguments, *, fails):
        request = next(self._ids)
        answer = self._waiting[request] = asyncio.get_running_loop().create_future()
        frame = {"jsonrpc": "2.0", "id": request, "method": "tools/call"}
        self._server.feed(json.dumps(frame | {"params": {"name": tool, "arguments": arguments}}).encode() + b"\n")
        async with asyncio.timeout(TIMEOUT):
            result = await asyncio.shield(answer)
        self._results.append(result["content"][0]["text"])
        assert result["isError"] is fails, result
        return self._results[-1]

    async def call(self, tool, /, **arguments) -> str:
        return await self._tool(tool, arguments, fails=False)

    async def refused(self, tool, /, **arguments) -> str:
        return await self._tool(tool, arguments, fails=True)

    @functools.cached_property
    def env(self) -> dict[str, str]:
        """The variables of its shell."""
        file = self._space.state / f"{self.name}.creds"
        file.write_text(self._login.credential.text)
        return {"COTAL_CREDS": str(file), "COTAL_SERVERS": self._space.url}

    async def shell(self, *arguments: str):
        """Runs a cotal command in its shell."""
        return await asyncio.to_thread(self._space.run, *arguments, **self.env)

    async def hears(self, words: str) -> str:
        """Calls a tool until some result so far holds these words. A warning comes once, on whichever is next."""

        async def probe():
            await self.call("cotal_status")
            return next((result for result in self._results if words in result), None)

        return await eventually(probe)

    async def sees(self, words: str) -> None:
        """Waits until its list of tasks holds these words."""

        async def probe():
            return words in await self.call("cotal_task", verb="list")

        await eventually(probe)

    async def turn(self) -> str:
        """Waits for a wake that has mail behind it, starts a turn, and gives what the model is shown."""
        while True:
            async with asyncio.timeout(TIMEOUT):
                await self.wakes.get()
            if self.session.has_mail():
                break
        self.session.turn_started()
        page = self.session.offer(9_500)
        self.session.confirm(page)
        return page.text

    async def receipts(self, **query):
        return (await self.peer.joined.client.call(receipts.RECEIPTS, receipts.ReceiptQuery(**query))).receipts

    async def receipts_reach(self, *states):
        async def reached():
            rows = await self.receipts()
            return tuple(row.state for row in rows) == states and rows

        return await eventually(reached)


@contextlib.asynccontextmanager
async def puppet(space, stem, *, channels=(), capabilities=(), name=None, **applicant):
    """Runs a peer that the test drives. `applicant` holds fields of the enrolment, such as `role` and `parent`."""
    rights = Rights(read=tuple(channels), post=tuple(channels), capabilities=capabilities)
    async with connect(space.login()) as operator:
        entry, login = await operator.enrol(
            Applicant(name=name or space.unique(stem), rights=rights, subscribe=tuple(channels), **applicant)
        )
    wakes = asyncio.Queue()
    async with Session(Identity(persona=Persona(name=entry.name), login=login), "woken") as session:
        session.wake_with(wakes.put)
        session.ready()
        await session.peer.ready()
        session.started()
        yield Puppet(session, wakes, entry, space, login)
