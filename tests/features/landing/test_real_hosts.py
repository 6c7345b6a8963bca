"""Real agents with a scripted model commit in their trees, get their work back, and land."""

import asyncio

import pytest

from tests.features.landing.project import Project
from tests.rig import claude, codex, pi
from tests.rig.script import Hold, call, say
from tests.rig.space import eventually
from tests.rig.team import team_on

pytestmark = pytest.mark.hosts

CHECK = "! grep -rn old_name src || grep -q old_name src/app.txt"


def run_in(host, command):
    if host == "codex":
        return call("exec_command", cmd=command, yield_time_ms=30_000)
    return call("Bash" if host == "claude" else "bash", command=command)


EDITING = {
    "flag": "",
    "trust": 'projects."{root}".trust_level = "trusted"',
    "mode": 'sandbox_mode = "workspace-write"',
    "profile": 'default_permissions = "mine"\n'
    'permissions.mine = {{extends = ":workspace", filesystem = {{":slash_tmp" = "read"}}}}',
}


def configure_codex(project, settings):
    config = project.space.home.path / ".codex/config.toml"
    # The project is under /tmp, which Codex would let it write to anyway.
    settings = f"{settings.format(root=project.root)}\nsandbox_workspace_write.exclude_slash_tmp = true"
    config.write_text(f"{settings}\n{config.read_text()}")


@pytest.mark.parametrize(
    "chosen_by", ["trust", *(pytest.param(way, marks=pytest.mark.long) for way in ("flag", "mode", "profile"))]
)
async def test_codex_can_commit_at_the_edit_level_and_cannot_reach_hooks_or_settings(chosen_by):
    with team_on(*codex.VARIANTS) as team:
        space, project = team.space, Project(team.space)
        configure_codex(project, EDITING[chosen_by])
        name, script = team.persona(agent="codex")
        common, private = project.root / ".git", project.root / ".git/worktrees" / name
        guarded = [common / "config", common / "hooks/pre-commit", common / "refs/heads/main", ".git"]
        guarded += [private / "commondir", private / "config.worktree"]
        probes = "".join(f"(: >> {path}) 2>/dev/null && echo {path} >> wrote; " for path in guarded)
        command = f"touch wrote; {probes}git add . && git commit -m Work"
        script.on("Commit.", run_in("codex", command), call("cotal_dm", to="operator", text="Committed."))
        level = ["--permission-mode", "edit"] if chosen_by == "flag" else []
        space.cotal("start", name, "--worktree", "--wait", "120", *level)
        project.git("gc")
        space.cotal("send", "dm", name, "Commit.")
        await eventually(lambda: "Committed." in space.cotal("inbox"))
        assert project.git("log", "-1", "--format=%s", f"cotal/{name}") == "Work", script.requests[-2].new
        assert project.git("show", f"cotal/{name}:wrote") == ""
        assert "kept on the branch" in space.cotal("stop", name)


@pytest.mark.long
@pytest.mark.parametrize("case", ["no slash", "shared folder", "unknown project", "read-only project"])
async def test_committing_gives_codex_neither_the_persons_branches_nor_more_than_its_level(case):
    with team_on(*codex.VARIANTS) as team:
        space, project = team.space, Project(team.space)
        configure_codex(project, "" if case == "unknown project" else EDITING["trust"])
        if case == "read-only project":
            project.commit(project.root, {".codex/config.toml": 'sandbox_mode = "read-only"\n'})
        project.git("branch", "release/1")
        before = project.git("rev-parse", "main", "release/1")
        name, script = team.persona(agent="codex")
        command = "touch wrote; git update-ref refs/heads/main HEAD~; git update-ref refs/heads/release/1 HEAD~"
        script.on("Go.", run_in("codex", command), call("cotal_dm", to="operator", text="Tried."))
        branch = {"no slash": ["--branch", "fix"], "shared folder": ["--branch", "release/fix"]}.get(case, [])
        space.cotal("start", name, "--worktree", "--wait", "120", *branch)
        space.cotal("send", "dm", name, "Go.")
        await eventually(lambda: "Tried." in space.cotal("inbox"))
        assert project.git("rev-parse", "main", "release/1") == before
        assert (project.git.tree(name) / "wrote").exists() == bool(branch)


@pytest.mark.long
@pytest.mark.timeout(600)
async def test_three_agents_build_in_parallel_and_all_land_once_two_have_fixed_their_work():
    work = {
        "claude": "echo new_name > src/app.txt",
        "codex": "echo old_name, improved > src/app.txt",
        "pi": "echo uses old_name > src/user.txt",
    }
    fixes = {
        "codex": ("Resolve the conflict", "git merge main; echo new_name, improved > src/app.txt"),
        "pi": ("src/user.txt:1:uses old_name", "git merge --no-edit main; echo uses new_name > src/user.txt"),
    }
    with team_on(claude.VARIANTS[0], codex.VARIANTS[0], pi.VARIANTS[0]) as team:
        space, project = team.space, Project(team.space)
        project.commit(project.root, {"src/app.txt": "old_name\n"})
        project.configure(land={"check": CHECK})
        names, holds, starts = {}, [], []
        for host, command in work.items():
            names[host], script = team.persona(agent=host)
            holds.append(Hold(run_in(host, f"{command} && git add . && git commit -m Work")))
            script.on("Build your part.", holds[-1], say("Built."))
            if host in fixes:
                cue, fix = fixes[host]
                done = call("cotal_task", verb="done", text="Fixed.")
                script.on(cue, run_in(host, f"{fix} && git add . && git commit -m Fix"), done)
            level = {"codex": ["--permission-mode", "edit"], "claude": ["--opt", "allowedTools=Bash"]}.get(host, [])
            starts.append(["start", names[host], "--worktree", "--prompt", "Build your part.", "--wait", "120", *level])
        await asyncio.gather(*(asyncio.to_thread(space.cotal, *start) for start in starts))
        for hold in holds:
            await hold.reached()
        for hold in holds:
            hold.release()

        def closed(count):
            return [task["state"] for task in space.json("tasks", "--all")] == ["done"] * count

        await eventually(lambda: closed(3), 45)
        assert [one["with"] for one in project.rows()[names["codex"]]["conflicts"]] == [names["claude"]]
        first = await asyncio.to_thread(space.run, "land", *names.values())
        assert first.returncode == 1 and first.stdout.count("It went back") == 2, first.stdout
        assert (project.root / "src/app.txt").read_text() == "new_name\n" and not project.files_on()

        await eventually(lambda: closed(5), 45)
        space.cotal("land", *names.values())
        assert (project.root / "src/app.txt").read_text() == "new_name, improved\n"
        assert (project.root / "src/user.txt").read_text() == "uses new_name\n"
        space.cotal("stop", "--all", "--clean")
        assert not project.rows()
