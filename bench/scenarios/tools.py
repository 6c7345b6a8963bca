"""The MCP tools."""

import re

from bench.populated_mesh import WAITING, change
from bench.stdio import Mcp
from cotal.mesh.client import connect
from tests.rig.space import COTAL
from tests.runs.playing import Operator, mail


async def run(project, clock):
    space = project.space
    rights = {"allowSubscribe": [">"], "allowPublish": [">"], "capabilities": ["spawn", "run"]}
    name = space.persona("caller", subscribe=["general"], **rights)
    space.cotal("trust", "--yes")
    with clock("`cotal mcp`, until its first tool answers"):
        agent = Mcp([COTAL, "mcp", name], space.home.env, space.home.project)
        agent.call("cotal_status")

    def call(tool, how="", /, *, grows=False, **arguments):
        with clock(f"`cotal_{tool}` {how}".strip(), grows=grows):
            return agent.call(f"cotal_{tool}", **arguments)

    with agent:
        call("orientation", grows=True)
        call("roster", grows=True)
        call("inbox", "with a channel's history")
        call("inbox", "when empty")
        call("status", status="working", activity="Timing")
        call("connection_status")
        call("channels")
        call("channel_info", channel="general")
        call("channel_mode", channel="general", mode="quiet")
        for pattern in ("topic.7", "topic.*"):
            call("join", f"`{pattern}`", channel=pattern)
            call("leave", f"`{pattern}`", channel=pattern)
        call("send", "for the first time", channel="general", text="Hello")
        call("send", "with a mention", channel="team-1", text="Hello", mentions=["w1"])
        call("dm", to="w2", text="Hello")
        call("anycast", role="reviewer", text="Hello", grows=True)  # it counts the holders online
        call("receipts")
        call("receipts", "to one reader", to="w2")
        call("search", "for common words", query="w2 w5", grows=True)
        call("search", "for what is not there", query="zebra")
        call("search", "by channel and sender", query="w40", channel="topic.30", sender="w3", grows=True)
        call("claim", paths=[f"src/{name}.py"])
        call("claim", "to list")
        call("claim", "to release", release=True)
        run = re.search("run-[0-9a-f]{32}", call("run", "start", verb="start", source=WAITING))[0]
        call("run", "ps", verb="ps", grows=True)
        while "Open:" not in call("run", "status", verb="status", runId=run):
            pass
        call("run", "answer", verb="answer", runId=run, stepKey="/checkpoint:go#0")
        call("personas", grows=True)
        call("persona", name=(helper := space.unique("helper")), prompt="Help.")
        call("spawn", name=helper)
        call("ask", to=helper, text="Are you there?")
        call("despawn", name=helper)
        task = re.search(r"T\d+", call("task", "add", verb="add", text="Review"))[0]
        call("task", "list", verb="list", grows=True)  # it counts the rest
        call("task", "show", verb="show", id=task)
        call("task", "reassign", verb="reassign", id=task, to="w1")
        call("task", "done", verb="done", id=task, text="Done")
        call("spawn", "with a worktree", name=helper, worktree=True, grows=True)
        change(project, helper)
        call("worktree", "list", verb="list", grows=True)
        call("worktree", "diff", verb="diff", names=[helper])
        call("worktree", "land", verb="land", names=[helper])
        space.cotal("land", "--allow", space.json("land")[-1]["id"])
        agent.call("cotal_despawn", name=helper)
        call("worktree", "clean", verb="clean", names=[helper], grows=True)
        call("describe", endpoint="manager")
        call("invoke", endpoint="manager", command="ps")
        call("docs", query="receipts")
        call("feedback", origin="agent", type="idea", summary="Timing")
        call("reconnect")
    async with connect(space.login()) as client:
        operator = Operator(space, client)
        puppet = operator.puppet()
        run = await operator.start(f'await turn(await spawn("{puppet}"), {{ name: "work" }})')
        async with operator.playing(puppet) as worker:
            await mail(worker, "turn:work")
            with clock("`cotal_yield`"):
                await worker.call("cotal_yield", status="done")
            await operator.ended(run)
    for written in (name, helper, puppet):
        space.cotal("personas", "rm", written, "--force")
