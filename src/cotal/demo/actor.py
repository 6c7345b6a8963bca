"""One scripted agent of the demo: `python -m cotal.demo.actor`. The mesh is real, and the work is make-believe."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable

from cotal.agent.api import Agent, Incoming, join
from cotal.demo.host import PACE
from cotal.mesh.nursery import wait_for
from cotal.system import console
from cotal.wire.names import OPERATOR_ID
from cotal.wire.runs import is_turn

_PLAN = """**Plan: export orders as CSV**

1. `backend` adds `GET /orders.csv`, streamed, with an index on `created_at`.
2. `frontend` adds an *Export* button that keeps the current filters.
3. Each part goes to the `reviewer` role before it counts as done."""

_PATCH = """The endpoint is in, and streams:

```python
@app.get("/orders.csv")
def export(since: date):
    return stream_csv(orders.created_after(since))
```"""


class Actor:
    def __init__(self, me: Agent) -> None:
        self._me = me
        self._beat = float(os.environ.get(PACE, 1))
        self._steps: dict[str, Callable[[], Awaitable[None]]] = {
            "plan": self._plan,
            "build-api": self._build_api,
            "build-ui": self._build_ui,
            "sum-up": self._sum_up,
            "stand-down": self._stand_down,
        }

    async def act(self) -> None:
        print(f"{self._me.name} is a script: no model is involved, and no command below is really run.", flush=True)
        async for incoming in self._me.messages():
            self._me.finish()
            if is_turn(incoming.message) and (step := re.search(r"/turn:([\w-]+)", incoming.text)):
                await self._steps[step[1]]()
                self._me.peer.state.end_workflow_turns("done")
            elif incoming.kind == "anycast" and incoming.sender.id != OPERATOR_ID:
                await self._review(incoming)
            else:
                await self._acknowledge(incoming)
            await self._me.status("idle")

    async def _acknowledge(self, incoming: Incoming) -> None:
        if incoming.sender.id == OPERATOR_ID and (incoming.kind != "channel" or incoming.mentioned):
            await incoming.reply("That reached me. I am only a script, so I can do nothing more with it.")

    async def _work(self, what: str, beats: float = 2) -> None:
        print(f"• {what}", flush=True)
        await self._me.status("working", what)
        await (await self._me.peer.ready()).outbox.mirror(what)
        await asyncio.sleep(beats * self._beat)

    async def _get_permission(self, what: str) -> None:
        """Blocks as a host does at a permission prompt, which the operator can answer by attaching."""
        print(f"\nAllow this?  {what}\nPress Enter. Being a script, I go on by myself in a moment.", flush=True)
        await self._me.status("waiting", what)
        typed = asyncio.Event()
        with console.reading_stdin(lambda _: typed.set()):
            await wait_for(typed, 15 * self._beat)

    async def _plan(self) -> None:
        await self._work("Read: TASK.md", 1)
        await self._work("Write: PLAN.md")
        await self._me.send(_PLAN, "general")

    async def _build_api(self) -> None:
        await self._work("Edit: api/orders.py")
        await self._me.send(_PATCH, "build")
        question = await self._next_dm()
        await question.reply("`GET /orders.csv?since=2026-01-31`. Without `since` you get the last 30 days.")
        await self._get_permission("Bash: alembic upgrade head")
        await self._work("Bash: pytest tests/test_export.py")
        await self._me.ask("@reviewer", "Please review the export endpoint in `api/orders.py`.")
        await self._work("Edit: api/csv.py")
        await self._me.send("Cells that start with `=`, `+`, `-` or `@` are now quoted. 14 tests pass.", "build")

    async def _next_dm(self) -> Incoming:
        while (incoming := await self._me.receive()).kind != "dm" or incoming.sender.id == OPERATOR_ID:
            await self._acknowledge(incoming)
        return incoming

    async def _build_ui(self) -> None:
        await self._work("Read: web/OrdersPage.tsx", 3)
        await self._me.ask("backend", "Which URL should the Export button call, and how do I pass the date filter?")
        await self._work("Edit: web/OrdersPage.tsx", 4)
        await self._me.ask("@reviewer", "Please review the Export button in `web/OrdersPage.tsx`.")
        await self._me.send("The *Export* button is in, and keeps the current filters.", "build")

    async def _review(self, request: Incoming) -> None:
        await self._work(f"Reviewing the change from {request.sender.name}", 3)
        flaw = "One problem: a cell that starts with `=` would run as a formula in a spreadsheet. Quote those."
        await request.reply(flaw if "endpoint" in request.text else "Looks right. Approved.")

    async def _sum_up(self) -> None:
        await self._work("Read: #build", 1)
        await self._me.send("Both parts are built and reviewed. **The CSV export is ready to merge.**", "general")

    async def _stand_down(self) -> None:
        await self._me.send("The plan was turned down, so nothing will be built.", "general")


async def main() -> None:
    async with join() as me:
        await Actor(me).act()


if __name__ == "__main__":
    asyncio.run(main())
