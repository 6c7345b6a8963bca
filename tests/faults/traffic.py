"""Numbered messages from a sender on one machine to a reader on another, and the account of what became of them."""

import asyncio
import contextlib
import itertools
import sys
import time
from pathlib import Path

from tests.rig.network import Machine
from tests.rig.space import eventually

KINDS = ("dm", "channel", "role")
_RIGHTS = {
    "read": ("reader", "--role", "worker", "--subscribe", "news"),
    "send": ("sender", "--allow-publish", "news"),
    "flood": ("flooder", "--allow-publish", "news"),
}


class Traffic:
    def __init__(self, mesh: Machine, desk: Machine, laptop: Machine) -> None:
        self.mesh, self.laptop = mesh, laptop
        self._places = {"read": laptop, "send": desk, "flood": desk}
        self._links = {job: mesh.cotal("mint", *rights, "--link").strip() for job, rights in _RIGHTS.items()}
        self.reader = self.start("read")
        self.sender = self.start("send")
        self.faults: list[tuple[str, float, float]] = []

    def _log(self, job: str) -> Path:
        return self._places[job].home.project / f"{job}.log"

    def start(self, job: str, *arguments):
        self._log(job).touch()
        program = (sys.executable, Path(__file__).with_name("peer.py"), job, self._log(job), *arguments)
        return self._places[job].start(*program, COTAL_LINK=self._links[job])

    def restart_reader(self, *arguments) -> None:
        self.reader.kill()
        self.reader.wait()
        self.reader = self.start("read", *arguments)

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
        for name, began, ended in self.faults:
            sends, showings = (self.longest_pause(job, began, ended) for job in ("send", "read"))
            lines.append(f"{name}: DMs paused {sends:.1f} s for the sender and {showings:.1f} s for the reader")
        return "\n".join(lines)

    def longest_pause(self, job: str, began: float, ended: float) -> float:
        times = [began, *(when for _, when in self.records(job, "dm") if began < when < ended)]
        return max((after - before for before, after in itertools.pairwise(times)), default=0)
