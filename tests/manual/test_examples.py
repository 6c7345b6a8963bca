"""Runs what the first pages of the manual tell a new user to type."""

import asyncio
import re
import shlex
import sys
from pathlib import Path

from tests.rig.home import Home
from tests.rig.space import Space, eventually

DOCS = Path(__file__).parents[2] / "docs"


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_commands_of_the_first_steps_work_in_order():
    with Home() as home:
        home.write(".cotal/agents/reviewer.md", block("first-steps.md", "markdown"))
        with Space(home) as space:
            printed = [space.cotal(*shlex.split(line)[2:]) for line in block("first-steps.md", "console").splitlines()]
            assert any("operator → #general: We freeze at noon" in output for output in printed)
            assert "reviewer" in space.cotal("personas")


async def test_the_python_example_answers(own_space):
    own_space.home.write(".cotal/agents/reviewer.md", block("first-steps.md", "markdown"))
    program = await asyncio.create_subprocess_exec(sys.executable, "-c", block("python-api.md", "python"))
    try:
        await eventually(lambda: own_space.json("roster"))
        assert "Looking at the parser" in own_space.cotal("ask", "@reviewer", "the parser")
    finally:
        program.kill()
        await program.wait()
