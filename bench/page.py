"""Puts measured rows into the docs."""

import re
from pathlib import Path

from bench.row import Row, figure

PAGE, README = (Path(__file__).parents[1] / name for name in ("docs/speed.md", "README.md"))
ORIGIN = "The tables are from "
HEADER = "| Measure | Cotal | Reference | Ratio | Target |\n|---|--:|---|--:|---|"


def write(heading: str, rows: list[Row]) -> None:
    PAGE.write_text(with_table(PAGE.read_text(), heading, rows))
    README.write_text(with_hcom_figures(README.read_text(), rows))


def write_origin(origin: str) -> None:
    """Rewrites the line that says where the tables come from."""
    PAGE.write_text(re.sub(f"^{ORIGIN}.*", f"{ORIGIN}{origin}.", PAGE.read_text(), flags=re.MULTILINE))


def with_table(text: str, heading: str, rows: list[Row]) -> str:
    """Replaces the first table under a heading. A minor row is left out, unless it missed its target."""
    found = re.search(rf"^#+ {re.escape(heading)}\n(?:(?![|#]).*\n)*((?:\|.*\n)+)", text, re.MULTILINE)
    assert found, f"There is no table under the heading {heading}."
    lines = [HEADER, *(row.markdown() for row in rows if not (row.minor and row.met))]
    return text[: found.start(1)] + "\n".join(lines) + "\n" + text[found.end(1) :]


def with_hcom_figures(text: str, rows: list[Row]) -> str:
    """Updates each line of the README's table that is named as one of these rows is."""
    lines = {
        f"| {row.what} ": f"| {row.what} | {figure(row.ours)} {row.unit} | {figure(row.reference)} {row.unit} |"
        for row in rows
        if row.against == "hcom"
    }
    return re.sub(r"^(\|[^|]*)\|.*", lambda line: lines.get(line[1], line[0]), text, flags=re.MULTILINE)
