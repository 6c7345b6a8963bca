"""Landings that are under way whenever a fault comes, and what became of them."""

import json

from cotal.features.landing.contract import OPEN
from tests.features.landing.project import Project
from tests.rig.network import Machine
from tests.rig.space import COTAL, eventually

CHECK = 'sleep 0.3; test ! -e bad && git rev-parse HEAD >> "$COTAL_PROJECT/../passed"'


class Landings:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._project = Project(machine)
        self._moves = len(self._project.git("reflog", "main").splitlines())
        self._expected: dict[str, str] = {}
        self._repeated = 0

    def _latest(self) -> dict[str, dict]:
        return {one["name"]: one for one in json.loads(self._machine.run("land", "--json").stdout or "[]")}

    async def begin(self) -> None:
        """Queues a good branch and one that fails its check."""
        file = self._machine.unique("file")
        wanted = {self._project.tree("good", {file: "x"}): "landed", self._project.tree("bad", {"bad": file}): "red"}
        self._expected |= wanted
        await self._queue(*wanted)

    async def _queue(self, *names: str) -> None:
        before = {one["id"] for one in self._latest().values()}
        self._machine.start("sh", "-c", 'exec "$0" land "$@" 2>/dev/null', COTAL, *names, "--check", CHECK)
        await eventually(lambda: {*names} <= {name for name, one in self._latest().items() if one["id"] not in before})

    async def _outcomes(self) -> dict[str, dict]:
        def ended():
            latest = self._latest()
            return not any(one["state"] in OPEN for one in latest.values()) and latest

        return await eventually(ended)

    async def finish(self) -> None:
        """Waits for the queue. Only a full disk may fail a landing, which then says so and can be asked for again."""
        if failed := [one for one in (await self._outcomes()).values() if one["state"] == "failed"]:
            for one in failed:
                assert "No space left" in one["detail"], one
                assert one["tip"] not in self._project.git("rev-list", "main"), one
            self._repeated += len(failed)
            await self._queue(*(one["name"] for one in failed))
        assert {name: one["state"] for name, one in (await self._outcomes()).items()}.items() <= self._expected.items()

    def settle(self) -> str:
        """Checks that each good branch landed once, and that main only ever held commits that had passed."""
        git, good = self._project.git, list(self._expected.values()).count("landed")
        held = git("reflog", "--format=%H", "main").split()[: -self._moves]
        assert set(held) <= set((self._project.root.parent / "passed").read_text().split())
        assert len(held) == len(self._project.files_on()) == good and "bad" not in self._project.files_on()
        assert git("status", "--porcelain") == ""
        return (
            f"landing: {good} landed, {len(self._expected) - good} turned away as red, {self._repeated} asked for again"
        )
