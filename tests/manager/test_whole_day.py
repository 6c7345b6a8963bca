"""One team's day on real hosts: worktrees, a rate limit, the brake, an upgrade and a power cut."""

import asyncio
import contextlib
import json

import psutil
import pytest

from cotal.system.process_tree import running
from tests.manager.screens import processes
from tests.rig import claude, codex, pi
from tests.rig.git import Repository
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import Hold, call, fail, say
from tests.rig.space import Space, eventually
from tests.rig.wheels import Installation

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(900)]

CARRY_ON = "Your last turn was cut short"
COMMIT = "echo $COTAL_NAME > $COTAL_NAME.txt && git add . && git commit -m Work"
BUILD = "touch building; while test -e building; do sleep 0.1; done; printf 'The build is %s' through"
WORKERS = {"smith": "claude", "mason": "pi", "smith_2": "claude"}


class Day:
    def __init__(self, space: Space, model: Model, git: Repository) -> None:
        self.space, self.git = space, git
        # The two smiths share a persona, so a worker's script is found by its task.
        self.models = {name: model.script(f"Task of {name}.") for name in ("lead", *WORKERS)}

    async def cotal(self, *arguments) -> str:
        return await asyncio.to_thread(self.space.cotal, *arguments)

    async def listed(self, *arguments) -> dict:
        return {row["name"]: row for row in json.loads(await self.cotal(*arguments, "--json"))}

    async def all_are(self, check, names=None) -> None:
        roster = {}

        async def probe():
            roster.update(await self.listed("roster"))
            return all(name in roster and check(roster[name]) for name in names or self.models)

        with contextlib.suppress(TimeoutError):
            return await eventually(probe, 120)
        pytest.fail(json.dumps(roster, indent=1))

    async def rests(self) -> None:
        await self.all_are(lambda row: (row["health"], row["status"], row["unread"]) == ("alive", "idle", 0))

    async def tell(self, text: str, names=None) -> None:
        await asyncio.gather(*(self.cotal("send", "dm", name, text) for name in names or self.models))

    async def remember(self, text: str) -> None:
        """Each is shown this mail in the conversation that it began the day with."""
        for name, script in self.models.items():
            request = await script.saw(text)
            assert f"Task of {name}." in request.text and request.text.count(text) == 1
        await self.rests()

    async def the_lead_hires_and_the_workers_commit_at_once(self) -> None:
        hires = [
            call("cotal_spawn", name=name.removesuffix("_2"), worktree=True, prompt=f"Task of {name}.")
            for name in WORKERS
        ]
        self.models["lead"].on("Task of lead.", *hires, say("They are at work."))
        holds = []
        for name, host in WORKERS.items():
            holds.append(Hold(call("Bash" if host == "claude" else "bash", command=COMMIT)))
            self.models[name].on(f"Task of {name}.", holds[-1], call("cotal_dm", to="lead", text=f"{name} is done."))
        await self.cotal("start", "lead", "--prompt", "Task of lead.", "--wait", "120")
        for hold in holds:
            await hold.reached()
        for hold in holds:
            hold.release()
        for name in WORKERS:
            await self.models["lead"].saw(f"{name} is done.")
            assert self.git("diff", "--name-only", "main", f"cotal/{name}") == f"{name}.txt"
        await self.rests()

    async def a_rate_limit_passes(self) -> None:
        for script in self.models.values():
            script.on("Next step.", call("cotal_roster"), *[fail(429)] * 99)
        await self.tell("Next step.")
        await self.all_are(lambda row: "it will be retried" in (row["fault"] or ""))
        marks = {script: len(script.requests) for script in self.models.values()}
        for script in marks:
            script.reset()
        for script, since in marks.items():
            await script.saw(f"{CARRY_ON} by a rate limit", since)
        await self.rests()

    async def the_operator_pauses_and_unpauses(self) -> None:
        self.models["smith"].on("Long job.", hold := Hold(call("Bash", command="touch past-the-brake")))
        self.models["smith_2"].on("Long job.", call("Bash", command=BUILD))
        await self.tell("Long job.", ["smith", "smith_2"])
        await hold.reached()
        await eventually((building := self.git.tree("smith_2") / "building").exists)
        await self.cotal("pause", "--all")
        before = [len(script.requests) for script in self.models.values()]
        hold.release()
        building.unlink()
        await self.tell("Sent in the pause.")
        await self.all_are(lambda row: (row["health"], row["status"]) == ("paused", "idle") and row["unread"])
        assert [len(script.requests) for script in self.models.values()] == before
        assert not (self.git.tree("smith") / "past-the-brake").exists()
        await self.cotal("unpause", "--all")
        await self.models["smith"].saw(f"{CARRY_ON} by a pause")
        assert "The build is through" in (await self.models["smith_2"].saw(f"{CARRY_ON} by a pause")).text
        await self.remember("Sent in the pause.")

    async def an_upgrade_comes(self, installation: Installation) -> None:
        await asyncio.to_thread(installation.install, "2.0.0")
        outdated = json.loads(await self.cotal("status", "--json"))["outdated"]
        assert {(old["name"], old["version"]) for old in outdated} == {(n, "1.0.0") for n in ("daemon", *self.models)}
        assert "This manager runs Cotal 1.0.0" in self.space.refused("start", "mason")

        self.models["mason"].on("Busy now.", hold := Hold(call("cotal_docs")), say("Finished in peace."))
        await self.tell("Busy now.", ["mason"])
        await hold.reached()
        restart = asyncio.create_task(self.cotal("restart", "--all", "--wait", "120"))
        await self.all_are(lambda row: row["version"] == "2.0.0", ["lead", "smith", "smith_2"])
        assert (await self.listed("roster"))["mason"]["version"] == "1.0.0"
        hold.release()
        assert (await restart).count("with its conversation") == 4
        assert json.loads(await self.cotal("status", "--json"))["outdated"] == []
        await self.tell("On the new version.")
        await self.remember("On the new version.")
        assert "Finished in peace." in self.models["mason"].requests[-1].text

    async def the_power_fails(self) -> None:
        self.models["smith_2"].on("Under way.", call("cotal_roster"), hold := Hold())
        await self.tell("Under way.", ["smith_2"])
        await hold.reached()
        await self.all_are(lambda row: row["status"] == "working", ["smith_2"])
        before = await self.listed("ps")
        victims = [psutil.Process(pid) for pid in processes(self.space)]
        for act in (psutil.Process.suspend, psutil.Process.kill):  # so that none gets to see another die
            for victim in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(victim)
        await eventually(lambda: not any(map(running, victims)))

        assert "4 agents can be resumed" in await self.cotal("up")
        await self.tell("Sent while they were away.")
        assert (await self.cotal("resume", "--all", "--wait", "120")).count("with its conversation") == 4
        await self.models["smith_2"].saw(f"{CARRY_ON} by a restart")
        await self.remember("Sent while they were away.")
        after = await self.listed("ps")
        for name, was in before.items():
            assert all(after[name].get(key) == was.get(key) for key in ("id", "cwd", "branch", "agent"))

        async def counted():  # Claude Code writes its counts a little after its turn has ended
            after = await self.listed("ps")
            return all(after[name]["tokens"] > was["tokens"] > 0 for name, was in before.items())

        await eventually(counted)


async def test_a_team_and_its_work_outlast_the_day():
    with Model() as model, Home("claude", "codex", "pi") as home:
        for host in (claude, codex, pi):
            host.configure(home, model)
        allowed = {"permissions": {"defaultMode": "default", "allow": ["Bash"]}}
        home.write(home.path / ".claude/settings.json", json.dumps(allowed))
        git = Repository(home)
        for name, keys in (("lead", "codex\ncapabilities: [spawn]"), ("smith", "claude"), ("mason", "pi")):
            home.write(f".cotal/agents/{name}.md", f"---\nname: {name}\nagent: {keys}\n---\nYou are a {name}.\n")
        installation = Installation(home.root / "installation")
        installation.install("1.0.0")
        with Space(home, program=installation.cotal) as space:
            day = Day(space, model, git)
            await day.the_lead_hires_and_the_workers_commit_at_once()
            await day.a_rate_limit_passes()
            await day.the_operator_pauses_and_unpauses()
            await day.an_upgrade_comes(installation)
            await day.the_power_fails()
