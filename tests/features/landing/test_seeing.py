import json
import shutil

from tests.rig.space import eventually
from tests.rig.standin import ask


def test_the_lists_tell_work_from_none_and_follow_each_change_at_once(project):
    space, git = project.space, project.git
    idle, busy = project.agent("idle"), project.agent("busy", {"a.txt": "1\n2\n"})
    gone = project.tree("gone", {"b.txt": "1\n"})
    shutil.rmtree(git.tree(gone))
    listed = space.cotal("ps")
    assert "nothing to land" in listed and "1 commit ahead, 1 file +2 -0" in listed
    rows = project.rows()
    assert [(rows[name]["ahead"], rows[name]["state"]) for name in (idle, busy, gone)] == [
        (0, "clean"),
        (1, "clean"),
        (1, "gone"),
    ]
    assert (rows[idle]["dirty"], rows[idle]["conflicts"], rows[idle]["path"]) == (False, [], str(git.tree(idle)))

    project.write(git.tree(idle), {"logs/.env": "ignored"})
    assert not project.rows()[idle]["dirty"]
    project.write(git.tree(idle), {"logs/new.txt": "x\n"})
    assert project.rows()[idle]["insertions"] == 1
    project.write(git.tree(idle), {"logs/new.txt": "x\ny\n"})
    assert project.rows()[idle]["insertions"] == 2
    git("merge", f"cotal/{busy}")
    assert project.rows()[busy]["ahead"] == 0
    assert "It left 1 uncommitted file" in (said := space.cotal("stop", idle)) and "on the branch" not in said


def test_a_diff_holds_all_that_a_tree_adds_and_applies_as_a_patch(project):
    space, git = project.space, project.git
    name = project.tree("author", {"committed.txt": "one\r\n", "large.txt": "a line\n" * 200_000})
    project.write(git.tree(name), {"src/app.txt": "caf\udce9\n", "née ici.txt": "new\n", ".env": "SECRET=1"})
    (git.tree(name) / "logo.png").write_bytes(bytes(range(256)))
    project.commit(project.root, {"later.txt": "on main\n"})
    git("config", "diff.noprefix", "true")
    before = git("status", "--porcelain", cwd=git.tree(name)), git("count-objects")
    assert "5 files changed" in space.cotal("diff", name, "--stat")
    assert "large.txt" not in space.cotal("diff", name, "committed.txt")
    assert (git("status", "--porcelain", cwd=git.tree(name)), git("count-objects")) == before

    patch = space.home.root / "patch"
    git("-c", f"alias.save=!cotal diff {name} > {patch}", "save")
    git("apply", str(patch))
    for file in ("committed.txt", "large.txt", "src/app.txt", "née ici.txt", "logo.png"):
        assert (project.root / file).read_bytes() == (git.tree(name) / file).read_bytes()
    assert (project.root / "later.txt").exists() and not (project.root / ".env").exists()
    assert f"Did you mean {name}" in space.refused("diff", f"{name}x")


def test_conflicts_are_those_that_a_merge_would_have(project):
    lines = "".join(f"line {number}\n" for number in range(30))
    project.commit(project.root, {"long.txt": lines, "log.txt": "", ".gitattributes": "log.txt merge=union\n"})
    top = project.tree("top", {"long.txt": lines.replace("line 0", "top"), "log.txt": "top\n"})
    mover = project.tree("mover", {"log.txt": "mover\n"})
    project.git("mv", "long.txt", "moved.txt", cwd=project.git.tree(mover))
    rival = project.tree("rival", {"src/app.txt": "rival\n"})
    assert not any(row["conflicts"] for row in project.rows().values())

    project.write(project.git.tree(rival), {"long.txt": lines.replace("line 0", "rival")})
    project.commit(project.root, {"src/app.txt": "main\n"})
    rows = project.rows()
    assert {(one["with"], *one["files"]) for one in rows[rival]["conflicts"]} == {
        ("main", "src/app.txt"),
        (top, "long.txt"),
    }
    assert [one["with"] for one in rows[top]["conflicts"]] == [rival] and not rows[mover]["conflicts"]
    assert f"{rival} (long.txt)" in project.space.cotal("worktrees")


async def test_two_agents_that_begin_to_conflict_are_each_told_once_without_a_wake(project):
    def warnings():
        return [row for row in project.space.json("history", "--dms") if "Whoever lands second" in row["text"]]

    ann, bob = project.agent("ann", {"src/app.txt": "ann\n"}), project.agent("bob")
    project.write(project.git.tree(bob), {"src/app.txt": "bob\n"})
    await eventually(lambda: len(warnings()) == 2)
    project.commit(project.git.tree(bob), {"src/app.txt": "bob again\n", "x.txt": "bob\n"})
    cy = project.agent("cy", {"x.txt": "cy\n"})
    told = await eventually(lambda: (rows := warnings())[3:] and rows)
    assert sorted(row["text"].split("those of ")[1].split()[0] for row in told) == [ann, bob, bob, cy]
    assert not any(row["wake"] for row in told)


async def test_a_tree_takes_its_branch_folder_and_number_from_the_operator(project):
    space, git = project.space, project.git
    project.configure(
        worktree={"branchPrefix": "me/", "folder": "../trees", "setup": "echo $COTAL_WORKTREE_NUMBER > .env"}
    )
    git("branch", "feature/écran")
    one, two = project.agent("one"), project.agent("two", None, "--branch", "feature/écran")
    rows, folder = project.rows(), project.root.parent / "trees"
    assert [(rows[name]["branch"], rows[name]["number"]) for name in (one, two)] == [
        (f"me/{one}", 1),
        ("feature/écran", 2),
    ]
    assert (folder / two / ".env").read_text() == "2\n"
    assert json.loads(await ask(two, "launch"))["env"]["COTAL_WORKTREE_NUMBER"] == "2"

    late = space.persona("late")
    for branch, cause in (("main", "is checked out in"), ("a..b", "does not allow"), ("me", f"beside me/{one}")):
        assert cause in space.refused("start", late, "--worktree", "--branch", branch)
    tip = project.commit(folder / two, {"screen.txt": "x"})
    assert "and the branch" not in space.cotal("stop", two, "--clean")
    assert git("rev-parse", "feature/écran") == tip and not (folder / two).exists()

    space.home.write(".cotal/config.json", json.dumps({"worktree": {"folder": "../elsewhere"}}))
    assert "cotal trust" in space.refused("start", late, "--worktree")
