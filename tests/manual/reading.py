"""Finds the examples in the README and the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {file.name: file.read_text() for file in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page: str, language: str) -> list[str]:
    return [text for kind, text in FENCED.findall(PAGES[page]) if kind == language]


def typed(block: str) -> list[str]:
    """The lines that a person types: all of them, unless the block has prompts and output."""
    lines = block.splitlines()
    return [line[2:] for line in lines if line.startswith("$ ")] or list(filter(None, lines))
