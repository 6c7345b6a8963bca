"""The command line, but for the commands that have no use for an existing mesh."""

import json

from bench.populated_mesh import WAITING, change
from bench.seed import at_home
from cotal import join

_UNREAD = 200


def _use_the_board(cotal):
    task = cotal("tasks add Review").strip()
    cotal("tasks", grows=True)
    cotal("tasks --all", grows=True)
    cotal("tasks show", task)
    cotal("tasks reassign", task, "w1")
    cotal("tasks done", task, "Done")
    cotal("tasks wait", task)
    plan = json.dumps([{"text": "First"}, {"text": "Second", "after": [1]}])
    for planned in reversed(cotal("tasks plan -", stdin=plan).split()):
        cotal("tasks cancel", planned)


def _land_work(project, cotal):
    cotal("start persona2 --worktree --name", name := project.space.unique("coder"), grows=True)
    change(project, name)
    cotal("worktrees", grows=True)
    cotal("diff", name)
    cotal("diff --stat", name)
    cotal("land --check true", name, grows=True)
    cotal("land")
    cotal("stop --clean", name, grows=True)


async def run(project, clock):
    space = project.space

    def cotal(line, *more, grows=False, **options):
        """Times a command. Only `line` goes into the row's name."""
        with clock(f"`cotal {line}`", grows=grows):
            return space.cotal(*line.split(), *more, **options)

    async def until(cue, line, *more):
        """Times a command that stays in a terminal."""
        with clock(f"`cotal {line}`, until it is ready", grows=line == "console"):
            await space.home.terminal("cotal", *line.split(), *more).shows(cue)
        space.home.close_terminals()

    await until("has joined", "go")
    await until("has joined", "spawn persona2")
    await until("w0", "console")
    await until("serves", "supervise")
    cotal("up")
    cotal("use", space.name)
    cotal("completion bash")
    cotal("feedback Timing")
    cotal("invite", guest := space.unique("guest"), "--address", "127.0.0.1")
    space.cotal("revoke", guest)
    cotal("status")
    cotal("meshes")
    cotal("roster")
    cotal("send dm w1", "Hello")
    cotal("send msg general", "Hello")
    cotal("send ask reviewer", "Hello")
    cotal("join", stdin="Hello\n")
    with at_home(space):
        async with join("reporter") as reporter:
            for number in range(_UNREAD):
                await reporter.dm("operator", f"Step {number} is done")
    assert cotal("inbox").count("is done") == _UNREAD
    cotal("channels")
    cotal("channels set general --desc", "Everyone")
    cotal("history")
    cotal("history --since 2s")
    cotal("history --from operator")
    cotal("history --dms")
    cotal("history --dms --from operator")
    cotal("search w3 w900")
    cotal("search w1 --from operator")
    cotal("receipts")
    cotal("receipts --to operator")
    cotal("receipts --stuck")
    cotal("claims")
    cotal("personas", grows=True)
    cotal("trust --check", grows=True)
    cotal("__complete send dm", grows=True)
    cotal("start persona2")
    cotal("ps")
    cotal("ask persona2", "Are you there?")
    cotal("attach persona2 --print")
    cotal("doctor persona2")
    cotal("pause --all", grows=True)
    cotal("unpause --all", grows=True)
    cotal("wake persona2")
    cotal("restart persona2")
    cotal("stop persona2")
    run = json.loads(cotal("run start", space.home.write("wait.cotal.js", WAITING), "--json"))["runId"]
    cotal("run ps")
    cotal("run show", run)
    cotal("run answer", run, "/checkpoint:go#0")
    cotal("run validate", program := space.home.write("exec.cotal.js", 'await exec(["true"])'))
    cotal("run simulate", space.home.write("sleep.cotal.js", 'await sleep("1s")'))
    cotal("run start --follow", program)
    cotal("run cancel", cancelled := space.cotal("run", "start", "wait.cotal.js").strip())
    cotal("run delete", cancelled)
    _use_the_board(cotal)
    _land_work(project, cotal)
    cotal("approve")
    cotal("approve --log")
    for grouping in ("agent", "task", "day"):
        cotal(f"usage --by {grouping}", grows=True)
    cotal("usage --today", grows=True)
    cotal("usage w1")
    cotal("budget --team --usd 1000000")
    cotal("budget")
    cotal("budget --team --remove")
    cotal("logs w0")
    cotal("describe registry")
    cotal("invoke manager ps")
    cotal("mint", name := space.unique("program"))
    cotal("revoke", name)
    cotal("machines")
    cotal("docs search")
    with clock("`cotal doctor`"):
        assert "answers at" in space.run("doctor").stdout  # it exits with 1, since no real host is installed
