"""What landing costs, and what worktrees add to `cotal ps`."""

import time

from bench.populated_mesh import add_files
from bench.row import Row, side_by_side, timed
from tests.features.landing.project import Project
from tests.rig.standin import standin_space

CHECK = 'echo >> "$COTAL_PROJECT/../runs"'


def landing_rows(project, count):
    names = [project.agent("good", {f"{number}.txt": "x"}) for number in range(count)]
    project.space.cotal("land", *names, "--check", CHECK)
    runs = len((project.root.parent / "runs").read_text())
    yield Row(
        f"Landing {count} good branches, with no model request",
        "checks",
        runs,
        "one by one",
        count,
        at_most=round(2 / count, 2),
    )
    # A model is asked only when an agent gets mail.
    assert project.space.json("history", "--dms") == []


def ps_row(with_trees, without, count, files, rounds):
    """Both meshes run the same number of agents. Each tree has a commit, and every other one an uncommitted file."""
    add_files(with_trees, files)
    for number in range(count):
        without.cotal("start", without.persona("light"))
        name = with_trees.agent("light", {f"{number}.txt": "x"})
        with_trees.write(with_trees.git.tree(name), {"draft.txt": "x"} if number % 2 else {})
    samplers = [lambda space=space: timed(lambda: space.cotal("ps")) for space in (with_trees.space, without)]
    ours, reference = side_by_side(rounds, *samplers)
    yield Row(f"`cotal ps` with {count} trees of {files:,} files", "ms", ours, "with none", reference, at_most=2)

    def after_an_edit():
        with_trees.write(with_trees.git.tree(name), {"draft.txt": str(time.time())})
        return samplers[0]()

    ours, reference = side_by_side(rounds, after_an_edit, samplers[1])
    what = f"The same, after an edit that conflicts with {count // 2 - 1}"
    yield Row(what, "ms", ours, "with none", reference)


def measure(small):
    branches, trees, files, rounds = (3, 2, 100, 1) if small else (10, 20, 20_000, 9)
    with standin_space() as space:
        yield from landing_rows(Project(space), branches)
    with standin_space() as space, standin_space() as plain:
        yield from ps_row(Project(space), plain, trees, files, rounds)
