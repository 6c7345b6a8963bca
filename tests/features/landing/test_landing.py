import asyncio
import json
import re

import pytest

import cotal
from cotal.workspace import worktrees
from tests.rig.puppet import puppet
from tests.rig.space import eventually
from tests.rig.standin import use_tool

# Notes each run, and fails where both `left` and `right` are.
CHECK = 'git rev-parse HEAD >> "$COTAL_PROJECT/../runs"; if test -e left -a -e right; then echo they clash; exit 3; fi'
# Waits for as long as the file `hold` is there.
HELD_CHECK = f'{CHECK}; while test -e "$COTAL_PROJECT/../hold"; do sleep 0.05; done'


@pytest.fixture
def runs(project):
    file = project.space.home.write(project.root.parent / "runs", "")
    return lambda: file.read_text().split()


def test_ten_good_branches_land_on_one_run_of_the_check_and_only_once(project, runs):
    space, git = project.space, project.git
    names = [project.tree("good", {f"{number}.txt": "x"}) for number in range(10)]
    space.home.write(".cotal/config.json", json.dumps({"land": {"check": CHECK}}))
    assert "cotal trust" in space.refused("land", *names)
    space.cotal("trust", "--yes")
    assert space.cotal("land", *names).count("landed on main") == 10
    assert runs() == [git("rev-parse", "main")] and len(project.files_on()) == 10
    assert git("status", "--porcelain") == "" and len(git("worktree", "list").splitlines()) == 11
    assert "there already" in space.cotal("land", names[0])
    assert runs() == [git("rev-parse", "main")]


def test_a_conflict_and_a_red_check_go_back_as_tasks_and_the_rest_land(project, runs):
    space, git = project.space, project.git
    good = project.tree("good", {"left": "", "src/app.txt": "good\n"})
    rival, breaker = project.agent("rival", {"src/app.txt": "rival\n"}), project.agent("breaker", {"right": ""})
    last = project.tree("last", {"last": ""})
    done = space.run("land", good, rival, breaker, last, "--check", CHECK)
    assert done.returncode == 1 and project.files_on() == {"left", "last"}
    assert f"{rival} conflicts with main in src/app.txt" in done.stdout and "they clash" in done.stdout
    assert set(git("reflog", "-2", "--format=%H", "main").split()) <= set(runs())
    tasks = {task["assignee"]: task["id"] for task in space.json("tasks", "--all")}
    assert "src/app.txt" in space.cotal("tasks", "show", tasks[rival])
    assert "they clash" in space.cotal("tasks", "show", tasks[breaker])


def test_a_branch_that_conflicts_only_with_a_red_one_lands(project):
    red = project.tree("red", {"left": "", "right": "", "src/app.txt": "red\n"})
    fine = project.tree("fine", {"src/app.txt": "fine\n"})
    done = project.space.run("land", red, fine, "--check", CHECK, "--json")
    assert [landing["state"] for landing in json.loads(done.stdout)] == ["red", "landed"]


def test_work_whose_target_was_renamed_lands_only_where_it_is_told_to(project):
    name = project.tree("orphan", {"a.txt": ""})
    project.git("branch", "-m", "main", "trunk")
    try:
        assert "no branch 'main' to land on" in project.space.refused("land", name)
        assert "landed on trunk" in project.space.cotal("land", name, "--into", "trunk")
    finally:
        project.git("branch", "-m", "trunk", "main")


def test_a_squashed_branch_can_go_on_and_land_again(project):
    space, git = project.space, project.git
    name = project.tree("worker", {"a.txt": "one\n"})
    project.commit(git.tree(name), {"b.txt": "x"})
    space.cotal("land", name, "--squash")
    assert project.rows()[name]["ahead"] == 0
    project.commit(git.tree(name), {"a.txt": "two\n"})
    assert (project.rows()[name]["ahead"], project.rows()[name]["conflicts"]) == (1, [])
    project.write(git.tree(name), {"draft": ""})
    assert "Left out: 1 uncommitted file" in space.cotal("land", name, "--squash")
    space.cotal("land", name, "--squash")
    assert git("log", "--format=%s", "-3").splitlines() == ["Write a.txt", "Write a.txt", "Write .gitignore"]
    assert (project.root / "a.txt").read_text() == "two\n"


def test_bad_requests_are_refused_whole(project):
    space, fine, empty = project.space, project.tree("fine", {"a.txt": "x"}), project.tree("empty")
    project.write(project.git.tree(empty), {"draft": ""})
    assert "only 1 uncommitted file" in space.refused("land", fine, empty)
    assert "no worktree 'nobody'" in space.refused("land", fine, "nobody")
    for into in ("nowhere", "--all", "main~1", ""):
        assert "There is no branch" in space.refused("land", fine, f"--into={into}")
    assert "The check is empty" in space.refused("land", fine, "--check", "")
    assert "no landing" in space.refused("land", "--allow", "L999") and not project.files_on()


@pytest.mark.parametrize("file", ["src/app.txt", "new.txt", "notes/plan.md", "deep"])
def test_nothing_uncommitted_in_the_persons_checkout_is_overwritten(project, file):
    theirs = project.tree("theirs", {"deep/er.txt" if file == "deep" else file: "theirs\n"})
    other = project.tree("other", {"other.txt": "x"})
    project.write(project.root, {file: "mine\n", "staged.txt": "mine\n"})
    project.git("add", "staged.txt")
    done = project.space.run("land", theirs, other)
    assert done.returncode == 1 and f"({file}): commit, stash or move that" in done.stdout
    assert (project.root / file).read_text() == "mine\n" and project.files_on() == {"other.txt"}
    assert project.git("diff", "--cached", "--name-only") == "staged.txt"


@pytest.mark.parametrize("meanwhile", ["commit", "switch", "edit", "rebase", "withdraw"])
async def test_the_person_may_do_anything_while_the_check_runs(project, runs, meanwhile):
    space, git = project.space, project.git
    name = project.tree("worker", {"src/app.txt": "theirs\n"})
    hold, before = space.home.write(project.root.parent / "hold", ""), git("rev-parse", "main")
    terminal = space.home.terminal("cotal", "land", name, "--check", HELD_CHECK)
    await terminal.shows("Running")
    await eventually(runs)
    if meanwhile == "commit":
        project.commit(project.root, {"mine.txt": "x"})
    elif meanwhile == "rebase":
        git("-c", "sequence.editor=echo break >", "rebase", "-i", "HEAD")
    elif meanwhile == "withdraw":
        space.cotal("land", "--deny", space.json("land")[-1]["id"])
    else:
        git("switch", *(["-c", "aside"] if meanwhile == "switch" else ["main"]))
        project.write(project.root, {"src/app.txt": "mine\n"})
    hold.unlink()
    lands = meanwhile in ("commit", "switch")
    assert await terminal.exited() == (0 if lands else 1)
    assert git("rev-parse", "main") == (runs()[-1] if lands else before)
    expected = {"commit": "theirs\n", "switch": "mine\n", "edit": "mine\n"}.get(meanwhile, "first\n")
    assert (project.root / "src/app.txt").read_text() == expected
    if meanwhile == "rebase":
        git("rebase", "--abort")
    assert project.files_on() == ({"mine.txt"} if meanwhile == "commit" else set())


async def test_an_interrupted_command_says_how_to_withdraw_its_landing(project):
    space, name = project.space, project.tree("worker", {"a.txt": "x"})
    hold = space.home.write(project.root.parent / "hold", "")
    terminal = space.home.terminal("cotal", "land", name, "--check", HELD_CHECK)
    await terminal.shows("Running")
    terminal.type("\x03")
    id = space.json("land")[-1]["id"]
    await terminal.shows(f"cotal land --deny {id}")
    space.cotal("land", "--deny", id)
    hold.unlink()
    assert not project.files_on()


async def test_a_lead_handles_only_its_own_teammates_and_lands_when_allowed(project, runs):
    space, git = project.space, project.git
    lead, worker = space.persona("lead", capabilities=["spawn"]), space.persona("worker")
    stranger = project.tree("stranger", {"s.txt": "x"})
    project.configure(land={"check": CHECK})
    space.cotal("start", lead)
    await use_tool(lead, "cotal_spawn", name=worker, worktree=True)
    project.commit(git.tree(worker), {"a.txt": "seen\n"})
    assert f"{worker} (cotal/{worker}): 1 commit ahead" in await use_tool(lead, "cotal_worktree", verb="list")
    diff = await use_tool(lead, "cotal_worktree", verb="diff", names=[worker])
    assert f"{worker} (cotal/{worker}): 1 commit ahead" in diff and "+seen" in diff
    for verb in ("diff", "land", "clean"):
        assert "not yours" in await use_tool(lead, "cotal_worktree", verb=verb, names=[stranger])

    async def request():
        assert "waits for the operator" in await use_tool(lead, "cotal_worktree", verb="land", names=[worker])
        return space.json("land")[-1]["id"]

    space.home.write(".cotal/config.json", json.dumps({"land": {"check": CHECK, "allowAgents": True}}))
    denied = await request()
    assert await request() == denied
    assert f"cotal land --allow {denied}" in space.cotal("inbox", "--peek")
    space.cotal("land", "--deny", denied, "--reason", "Not today.")
    assert "settled already" in space.refused("land", "--allow", denied) and not runs()
    cancelled = await request()
    space.cotal("tasks", "cancel", space.json("tasks")[-1]["id"])
    await eventually(lambda: space.json("land")[-1]["state"] == "denied")
    assert "was cancelled" in space.refused("land", "--allow", cancelled)
    allowed = await request()
    project.commit(git.tree(worker), {"unseen.txt": "x"})
    space.cotal("land", "--allow", allowed)
    assert project.files_on() == {"a.txt"}
    await eventually(lambda: f"{worker} landed on main" in space.cotal("history", "--dms"))
    assert "Not today." in space.cotal("history", "--dms") and "asks to land" not in space.cotal("inbox")
    assert [task["state"] for task in space.json("tasks", "--all")][-2:] == ["cancelled", "done"]

    space.cotal("trust", "--yes")
    await use_tool(lead, "cotal_worktree", verb="land", names=[worker])
    await eventually(lambda: "unseen.txt" in project.files_on())
    assert "works in it" in await use_tool(lead, "cotal_worktree", verb="clean", names=[worker])
    await use_tool(lead, "cotal_despawn", name=worker)
    assert "Removed the worktree" in await use_tool(lead, "cotal_worktree", verb="clean", names=[worker])


async def test_a_task_can_wait_until_the_one_before_has_landed_and_its_worker_then_has_that_work(own_project):
    project, space, git = own_project, own_project.space, own_project.git
    first, second = project.tree("first"), project.tree("second", {"own.txt": "x"})
    root = str(project.root)

    async def states():
        return [task["state"] for task in await asyncio.to_thread(space.json, "tasks", "--all")]

    async with cotal.join(first) as one, cotal.join(second) as two:
        for agent in (one, two):
            await worktrees.provide(
                worktrees.WorktreeSpec(root=root), agent.name, root, lasting=True, agent_id=agent.id
            )
        build = space.cotal("tasks", "add", "Build it", "--to", first).strip()
        landing = space.cotal("land", "--after", build, "--check", "test ! -e bad").strip()
        space.cotal("tasks", "add", "Use it", "--to", second, "--after", landing)
        await one.receive()
        project.commit(git.tree(first), {"built.txt": "x", "bad": ""})
        await one.tasks.done("Built.", id=build)
        assert "Fix the check" in (await one.receive()).text
        assert (await states())[:3] == ["done", "active", "waiting"] and not project.files_on()

        space.kill("daemon")
        await asyncio.to_thread(space.up)
        git("rm", "bad", cwd=git.tree(first))
        git("commit", "-m", "Fix", cwd=git.tree(first))
        await one.tasks.done("Fixed.")
        assert "landed on main" in (await two.receive()).text
        assert (git.tree(second) / "built.txt").exists() and (git.tree(second) / "own.txt").exists()
        assert project.files_on() == {"built.txt"} and len(await states()) == 4


async def test_a_lead_that_asks_to_land_keeps_its_task_and_is_woken_once_all_has_landed(own_project):
    project, space, git = own_project, own_project.space, own_project.git
    root = str(project.root)

    async def allow():
        for asked in await eventually(lambda: [one for one in space.json("land") if one["state"] == "asked"]):
            await asyncio.to_thread(space.run, "land", "--allow", asked["id"])

    async with (
        puppet(space, "lead", capabilities=("spawn",)) as lead,
        puppet(space, "one", parent=lead.id) as one,
        puppet(space, "two", parent=lead.id) as two,
    ):
        for worker in (one, two):
            wish = worktrees.WorktreeSpec(root=root)
            await worktrees.provide(wish, worker.name, root, lasting=True, agent_id=worker.id, parent_id=lead.id)
            project.commit(git.tree(worker.name), {"src/app.txt": worker.name})
        space.cotal("tasks", "add", "Ship both", "--to", lead.name)
        await lead.turn()
        assert "conflicts: " in await lead.call("cotal_worktree", verb="diff", names=[one.name])
        await lead.call("cotal_worktree", verb="land", names=[one.name, two.name])
        lead.session.turn_ended("I have asked to land both.")
        await eventually(lambda: "on T2" in space.cotal("tasks"))

        await allow()
        assert "Resolve the conflict" in await two.turn()
        git("merge", "-X", "ours", "main", "-m", "Merge", cwd=git.tree(two.name))
        await two.call("cotal_task", verb="done", text="Resolved.")
        await allow()
        shown = await lead.turn()
        assert all(words in shown for words in ("Resolved.", f"{one.name} landed", f"{two.name} landed"))
        assert [landing["state"] for landing in space.json("land")] == ["landed", "conflict", "landed"]
        await eventually(lambda: f"{lead.name}'s move" in space.cotal("tasks"))


async def test_a_request_to_a_second_manager_is_listed_and_answered(own_project):
    space, project = own_project.space, own_project
    terminal = space.home.terminal("cotal", "supervise", "--name", "second")
    second = re.search(r"The manager (\S+)", await terminal.shows("serves"))[1]
    lead, worker = space.persona("lead", capabilities=["spawn"]), space.persona("worker")
    space.cotal("land", project.tree("earlier", {"earlier.txt": "x"}))
    space.cotal("start", lead, "--on", second)
    await use_tool(lead, "cotal_spawn", name=worker, worktree=True)
    project.commit(project.git.tree(worker), {"a.txt": "x"})
    await use_tool(lead, "cotal_worktree", verb="land", names=[worker])
    earlier, asked = space.json("land")
    assert asked["state"] == "asked" and asked["id"] != earlier["id"]
    space.cotal("land", "--allow", asked["id"])
    assert project.files_on() == {"earlier.txt", "a.txt"}
    space.cotal("stop", "--all", "--force")
    terminal.close()


def test_landing_twice_sends_work_back_once(project):
    name = project.agent("paused", {"src/app.txt": "theirs\n"})
    project.commit(project.root, {"src/app.txt": "mine\n"})
    project.space.cotal("pause", name)
    first, second = (project.space.run("land", name).stdout for _ in range(2))
    assert "It went back" in first and f"{name} still has that" in second
    assert [task["assignee"] for task in project.space.json("tasks")].count(name) == 1


async def test_a_leads_planned_landing_waits_for_the_operator_and_reaches_the_holders_of_a_role(project):
    space, git, role = project.space, project.git, project.space.unique("role")
    lead, builder = space.persona("lead", capabilities=["spawn"]), space.persona("builder")
    holder = project.agent("holder", role=role)
    space.cotal("start", lead)
    await use_tool(lead, "cotal_spawn", name=builder, worktree=True)
    project.commit(git.tree(builder), {"built.txt": "x"})

    async def added(tool, **arguments):
        return re.search(r"T\d+", await use_tool(lead, tool, **arguments))[0]

    build = await added("cotal_task", verb="add", text="Build it", to=builder)
    landing = await added("cotal_worktree", verb="land", after=[build])
    last = await added("cotal_task", verb="add", text="Use it", to=f"@{role}", after=[landing])
    (asked,) = await eventually(lambda: [one for one in space.json("land") if one["state"] == "asked"])
    assert not project.files_on()
    space.cotal("land", "--allow", asked["id"])
    space.cotal("tasks", "wait", last)
    assert (git.tree(holder) / "built.txt").exists()
