"""`scripts/bench --write` can find its places in the docs, and changes nothing else."""

import pytest

from bench import page
from bench.row import Row
from bench.rows import HEADINGS

SHOWN = Row("Shown", "ms", 1, "limit", 2, at_most=1)
MINOR = Row("Minor", "ms", 1, "limit", 2, at_most=1, minor=True)
MISSED = Row("Minor and slow", "ms", 3, "limit", 2, at_most=1, minor=True)


@pytest.mark.parametrize("heading", HEADINGS.values())
def test_a_group_replaces_its_own_table_alone(heading):
    before = page.PAGE.read_text("utf-8")
    after = page.with_table(before, heading, [SHOWN, MINOR, MISSED])
    changed = [new for old, new in zip(before.split("\n## "), after.split("\n## "), strict=True) if old != new]
    (section,) = changed
    assert section.startswith(heading)
    assert section.endswith(f"\n\n{page.HEADER}\n{SHOWN.markdown()}\n{MISSED.markdown()}\n")
    assert f"\n{page.ORIGIN}" in after


def test_each_line_of_the_readmes_table_follows_a_row_of_the_page():
    readme, lines = page.README.read_text("utf-8"), page.PAGE.read_text("utf-8").splitlines()
    rows = [Row(line.split("|")[1].strip(), "units", 1, "hcom", 2) for line in lines if "| hcom " in line]
    assert page.with_hcom_figures(readme, rows).count("| 1 units | 2 units |") == 4
    assert page.with_hcom_figures(readme, [SHOWN]) == readme
