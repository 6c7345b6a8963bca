"""One scripted agent of the demo: `python -m cotal.demo.actor`. Its words are canned, and what it does is real."""

import asyncio
import os
import subprocess
from pathlib import Path

from cotal.agent.api import Agent, Incoming
from cotal.agent.identity import resolve
from cotal.agent.peer import Peer
from cotal.demo import project
from cotal.demo.host import PACE
from cotal.features.approvals.client import OpenApprovals
from cotal.features.approvals.contract import Approval, Decision
from cotal.features.landing.client import follow
from cotal.features.landing.contract import LAND, LandRequest
from cotal.mesh.managers import Managers
from cotal.system import console
from cotal.wire import manager
from cotal.wire.names import MANAGER_ID, OPERATOR_ID

_BUILDERS = ("backend", "frontend")
_API = "Write the CSV export, with a test"
_BUTTON = "Add an Export button to the orders page"
_REVIEW = "Review the export and its button"
_FIX = "A cell that starts with `=` would run as a formula in a spreadsheet. Please escape those."
_REVIEWED = "I found one flaw, which backend has fixed. Both branches are good to land."
_PLAN = """**Plan: export orders as CSV**

1. `backend` writes the export, and `frontend` adds the button, each in its own worktree.
2. `reviewer` reads both.
3. I ask you to land them. Their diffs are under *Changes*."""


class Actor:
    def __init__(self, me: Agent, approvals: OpenApprovals) -> None:
        self._me = me
        self._approvals = approvals
        self._beat = float(os.environ.get(PACE, 1))
        self._request: str | None = None  # the id of the operator's task
        self._scenes = {  # by the words that begin each
            project.REQUEST: self._plan,
            _API: self._build_api,
            _BUTTON: self._build_button,
            _REVIEW: self._review,
            _FIX: self._fix,
            _REVIEWED: self._land,
        }

    async def act(self) -> None:
        print(f"{self._me.name} is a script: no model is involved.", flush=True)
        async for incoming in self._me.messages():
            self._me.finish()
            cue = next((cue for cue in self._scenes if incoming.text.startswith(cue)), None)
            await (self._scenes.pop(cue) if cue else self._acknowledge)(incoming)
            await self._me.status("idle")

    async def _acknowledge(self, incoming: Incoming) -> None:
        if incoming.sender.id == OPERATOR_ID and (incoming.kind != "channel" or incoming.mentioned):
            await incoming.reply("That reached me. I am only a script, so I can do nothing more with it.")

    async def _work(self, what: str, beats: float = 2) -> None:
        print(f"• {what}", flush=True)
        await self._me.status("working", what)
        await (await self._me.peer.ready()).outbox.mirror(what)
        await asyncio.sleep(beats * self._beat)

    async def _edit(self, files: dict[str, str]) -> None:
        project.write_files(Path.cwd(), files)
        await self._work(f"Edit: {', '.join(files)}", 3)

    async def _is_allowed(self, command: str) -> bool:
        """Asks as a host does at a permission prompt. The first answer counts, from a view or from this terminal."""
        answers = asyncio.Queue[bool]()

        async def answer(decision: Decision) -> None:
            answers.put_nowait(decision.allow)

        print(f"\nAllow this?  {command}\nPress Enter to allow it, or n and Enter to deny it.", flush=True)
        self._approvals.opened(command, Approval(tool="Bash", details=command, format="command"), answer)
        with console.reading_stdin(lambda typed: answers.put_nowait(typed.isspace())):
            allowed = await answers.get()
        self._approvals.closed(command)
        return allowed

    async def _managers(self) -> Managers:
        return Managers(await self._me.peer.client())

    async def _plan(self, request: Incoming) -> None:
        self._request = request.task
        await self._work("Starting backend, frontend and reviewer", 0)
        managers = await self._managers()
        team = [manager.SpawnRequest(persona=name, worktree=name in _BUILDERS) for name in (*_BUILDERS, "reviewer")]
        await asyncio.gather(*(managers.call(manager.spawning(one), one, MANAGER_ID) for one in team))
        await self._me.send(_PLAN, "general")
        await self._me.tasks.plan(
            [
                {"text": _API, "to": "backend"},
                {"text": _BUTTON, "to": "frontend"},
                {"text": _REVIEW, "to": "@reviewer", "after": [1, 2]},
            ]
        )

    async def _build_api(self, task: Incoming) -> None:
        await self._edit(project.API)
        while (question := await self._me.receive()).kind != "dm" or question.sender.name != "frontend":
            await self._acknowledge(question)
        self._me.finish()
        await question.reply("`GET /orders.csv`. It needs no parameters.")
        outcome = "I was not allowed to run the test."
        if await self._is_allowed(project.CHECK):
            await self._work(f"Bash: {project.CHECK}")
            tests = await asyncio.to_thread(subprocess.run, project.CHECK.split())
            outcome = "The test fails." if tests.returncode else "The test passes."
        project.commit_all(Path.cwd(), "Export orders as CSV")
        await self._me.tasks.done(f"The export is in `export.py`. {outcome}", task.task)

    async def _build_button(self, task: Incoming) -> None:
        await self._work("Read: orders.html")
        await self._me.ask("backend", "Which URL should the Export button call?")
        await self._edit(project.BUTTON)
        project.commit_all(Path.cwd(), "Add an Export button")
        await self._me.tasks.done("The button is on the orders page.", task.task)

    async def _review(self, task: Incoming) -> None:
        await self._work("Reading both branches", 3)
        await self._me.ask("backend", _FIX)
        await self._me.tasks.done(_REVIEWED, task.task)

    async def _fix(self, request: Incoming) -> None:
        await self._edit(project.FIX)
        project.commit_all(Path.cwd(), "Escape cells that look like formulas")
        await request.reply("Cells that start with `=`, `+`, `-` or `@` are now escaped.")

    async def _land(self, _: Incoming) -> None:
        await self._work("Waiting for both branches to land", 0)
        managers = await self._managers()
        instance = (await managers.locate("backend"))[1]
        asked = await managers.call(LAND, LandRequest(names=_BUILDERS), instance)
        ended = {one.name: one async for one in follow(managers, asked.landings, instance)}.values()
        landed = all(one.state == "landed" for one in ended)
        headline = "The CSV export is on main, and its test passes." if landed else "Not all of the export has landed."
        await self._me.tasks.done("\n".join([headline, *(f"- {one.summary}" for one in ended)]), self._request)


async def main() -> None:
    peer = Peer(resolve(os.environ, None, None))
    approvals = OpenApprovals(peer, peer.state)
    peer.commands |= approvals.handlers
    async with peer:
        await peer.ready()
        await Actor(Agent(peer), approvals).act()


if __name__ == "__main__":
    asyncio.run(main())
