"""Numbered messages and tasks from a sender on one machine to peers on another, and what became of them."""

import asyncio
import contextlib
import itertools
import json
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from cotal.features.tasks.client import list_tasks
from cotal.features.tasks.contract import SHOW_TASK, TaskRef
from cotal.mesh.client import connect
from cotal.wire.registry import HISTORY, HistoryQuery
from tests.rig.network import Machine
from tests.rig.space import eventually

KINDS = ("dm", "channel", "role")
_RIGHTS = {
    "read": ("reader", "--role", "worker", "--subscribe", "news"),
    "send": ("sender", "--allow-publish", "news"),
    "work": ("hand",),
    "flood": ("flooder", "--allow-publish", "news"),
}


class Traffic:
    def __init__(self, mesh: Machine, desk: Machine, laptop: Machine) -> None:
        self.mesh, self.laptop = mesh, laptop
        self._places = {"read": laptop, "work": laptop, "send": desk, "flood": desk}
        self._links = {job: mesh.cotal("mint", *rights, "--link").strip() for job, rights in _RIGHTS.items()}
        self.readers = [self.start("read"), self.start("work")]
        self.sender = self.start("send")
        self.faults: list[tuple[str, float, float]] = []

    def _log(self, job: str) -> Path:
        return self._places[job].home.project / f"{job}.log"

    def start(self, job: str, *arguments):
        self._log(job).touch()
        program = (sys.executable, Path(__file__).with_name("peer.py"), job, self._log(job), *arguments)
        return self._places[job].start(*program, COTAL_LINK=self._links[job])

    def restart_readers(self, *arguments) -> None:
        for reader in self.readers:
            reader.kill()
            reader.wait()
        self.readers = [self.start(job, *arguments) for job in ("read", "work")]

    def records(self, job: str, kind: str) -> list[tuple[int, float]]:
        lines = map(str.split, self._log(job).read_text().split("\n")[:-1])
        return [(int(number), float(when)) for of, number, when in lines if of == kind]

    def numbers(self, job: str, kind: str) -> list[int]:
        return [number for number, _ in self.records(job, kind)]

    def is_stuck(self, kind: str, seconds: float) -> bool:
        return time.monotonic() - self.records("send", kind)[-1][1] > seconds

    async def stores(self, count: int = 5, kinds=KINDS, job: str = "send") -> None:
        """Waits until so many more of each kind have been stored."""
        before = {kind: len(self.numbers(job, kind)) for kind in kinds}
        await eventually(lambda: all(len(self.numbers(job, kind)) >= before[kind] + count for kind in kinds), 90)

    async def flows(self) -> None:
        """Waits until sends work, and the reader has been shown all that has been stored so far."""
        await self.stores()
        stored = {kind: set(self.numbers("send", kind)) for kind in KINDS}

        def unseen():
            return {kind: missing for kind in KINDS if (missing := stored[kind] - set(self.numbers("read", kind)))}

        with contextlib.suppress(TimeoutError):
            await eventually(lambda: not unseen(), 90)
        assert not unseen(), {kind: (len(missing), min(missing), max(missing)) for kind, missing in unseen().items()}

    async def finish_tasks(self) -> str:
        """Waits until every task that was reported as added is done, and checks that each has its own result."""
        numbers, shown = self.numbers("send", "task"), lambda: self.numbers("work", "task")
        with contextlib.suppress(TimeoutError):
            await eventually(lambda: self.mesh.run("tasks", "--json").stdout.strip() == "[]", 120)
        assert self.mesh.json("tasks") == [], self.mesh.cotal("tasks")
        async with self._operator() as client:
            listed = await list_tasks(client, closed=True)
            tasks = [await client.call(SHOW_TASK, TaskRef(id=task.id)) for task in listed]
        ours = [task for task in tasks if task.requester == "sender"]
        assert [task for task in ours if (task.state, task.result) != ("done", f"finished {task.text}")] == []
        assert len(texts := {task.text for task in ours}) == len(ours)
        assert numbers and {f"task {number}" for number in numbers} <= texts
        repeats, failed = len(shown()) - len(set(shown())), numbers[-1] + 1 - len(numbers)
        return f"task: {len(numbers)} added and done, {repeats} begun again, {failed} refused"

    @contextlib.asynccontextmanager
    async def _operator(self):
        pin = json.loads((self.mesh.state / "mesh.json").read_text())["pin"]
        with self.mesh.inside():
            async with connect(replace(self.mesh.login(), pin=pin)) as client:
                yield client

    async def archived(self) -> list[int]:
        """Gives the number of each of the sender's DMs that history has."""
        numbers, after, more = [], 0, True
        async with self._operator() as client:
            while more:
                page = await client.call(HISTORY, HistoryQuery(dms=True, after=after, limit=1000))
                numbers += [int(post.message.text[3:]) for post in page.posts if post.message.text.startswith("dm ")]
                after, more = page.posts[-1].seq, page.more
        return numbers

    async def through(self, fault) -> None:
        began = time.monotonic()
        try:
            await fault(self)
            await self.flows()
        except BaseException as error:
            error.add_note(f"This was under the fault {fault.__name__}.")
            raise
        self.faults.append((fault.__name__, began, time.monotonic()))

    async def settle(self) -> str:
        """Checks the whole run, and gives its figures."""
        await self.flows()
        self.sender.kill()
        await asyncio.to_thread(self.sender.wait)
        lines = []
        for kind in KINDS:
            stored = self.numbers("send", kind)
            await eventually(lambda kind=kind, stored=stored: set(stored) <= set(self.numbers("read", kind)))
            shown, promised = self.numbers("read", kind), set(stored)
            firsts = [number for number in dict.fromkeys(shown) if number in promised]
            # A role request whose holder died waits out its lease, while later ones go ahead.
            late = sum(before > after for before, after in itertools.pairwise(firsts))
            assert kind == "role" or firsts == stored
            failed, repeats = stored[-1] + 1 - len(stored), len(shown) - len(set(shown))
            lines.append(f"{kind}: {len(stored)} stored and shown, {repeats} repeats, {late} late, {failed} refused")
        lines.append(await self.finish_tasks())
        for name, began, ended in self.faults:
            sends, showings = (self.longest_pause(job, began, ended) for job in ("send", "read"))
            lines.append(f"{name}: DMs paused {sends:.1f} s for the sender and {showings:.1f} s for the reader")
        return "\n".join(lines)

    def longest_pause(self, job: str, began: float, ended: float) -> float:
        times = [began, *(when for _, when in self.records(job, "dm") if began < when < ended)]
        return max((after - before for before, after in itertools.pairwise(times)), default=0)
