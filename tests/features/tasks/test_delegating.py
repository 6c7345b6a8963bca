"""Starting a teammate and giving it work in one call, and what a store from before the board becomes."""

import json

import pytest

import cotal
from tests.rig import standin
from tests.rig.git import Repository
from tests.rig.home import Home
from tests.rig.space import Space, eventually
from tests.rig.wheels import Installation

pytestmark = pytest.mark.slow


async def test_a_teammate_is_named_placed_and_reports_its_branch(monkeypatch):
    with Home() as home:
        standin.configure(home)
        git = Repository(home)
        with Space(home) as space:
            home.enter(monkeypatch)
            home.write("notes.txt", "not committed")
            name = space.persona("lead", capabilities=["spawn"], allowSubscribe=["work"], allowPublish=["work"])
            personas = set(home.project.glob(".cotal/agents/*"))
            async with space.mcp(name) as lead:
                core, _, rest = (await lead.call("cotal_orientation")).partition("Other tools")
                assert "cotal_spawn" in core and "start teammates with cotal_spawn" in rest
                started = await lead.call("cotal_spawn", name="default", worktree=True, **{"as": "csv"})
                tree = git.tree("csv")
                for words in ("Started csv", f"It works in {tree}", "cotal/csv began at main", "there: notes.txt."):
                    assert words in started
                assert set(home.project.glob(".cotal/agents/*")) == personas
                told = json.loads(await standin.ask("csv", "launch"))["spec"]["persona"]
                assert f"{name} started you" in told and f"You work in {tree}" in told and "Commit" in told

                (tree / "csv.py").write_text("one\ntwo\n")
                git("add", "csv.py", cwd=tree)
                git("commit", "-m", "Add the parser", cwd=tree)
                assert "csv is being woken." in await lead.call("cotal_dm", to="csv", text="Report", mode="task")
                (task,) = await eventually(
                    lambda: [t for t in space.json("tasks", "--all") if t["title"] == "Report" and t["work"]]
                )
                work = {"branch": "cotal/csv", "commit": git("rev-parse", "HEAD", cwd=tree)}
                assert task["work"] == work | {"diffstat": "1 file changed, 2 insertions(+)"}
                assert "branch cotal/csv, commit" in await lead.call("cotal_inbox")


def test_a_launch_that_fails_leaves_no_task(monkeypatch):
    with standin.standin_space() as space:
        space.home.enter(monkeypatch)
        assert space.run("start", space.persona("doomed", "exit 3"), "--prompt", "Begin").returncode == 1
        assert [task["state"] for task in space.json("tasks", "--all")] == ["cancelled"]
        assert "Begin" not in space.cotal("inbox")


@pytest.mark.long
async def test_the_open_requests_of_the_last_release_become_tasks(monkeypatch):
    with Home() as home:
        installation = Installation(home.root / "installation")
        installation.install_release("0.1.0")
        with Space(home, program=installation.cotal) as space:
            home.enter(monkeypatch)
            creds = space.mint("bot")
            answered = space.json("send", "dm", "bot", "Answered", "--want-reply")["id"]
            space.cotal("send", "dm", "operator", "Here", "--reply-to", answered, "--creds", creds)
            space.cotal("send", "dm", "bot", "Still open", "--want-reply")
            space.cotal("send", "dm", "bot", "Only talk")
            space.cotal("down")
            installation.install("99.0.0")
            space.up()
            (task,) = space.json("tasks", "--all")
            assert (task["title"], task["state"], task["assignee"]) == ("Still open", "ready", "bot")
            monkeypatch.setenv("COTAL_CREDS", str(creds))
            monkeypatch.setenv("COTAL_SERVERS", space.url)
            async with cotal.join() as bot:
                messages = [await bot.receive() for _ in range(3)]
                assert [message.text for message in messages] == ["Answered", "Still open", "Only talk"]
                await messages[1].reply("Closed")
            assert space.json("tasks", "show", task["id"])["result"] == "Closed"
