"""The examples in the last release's manual work on today's code."""

import asyncio
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.manual import test_examples as today
from tests.manual.reading import FENCED, typed
from tests.manual.test_commands import commands_in, parser
from tests.manual.test_examples import newcomer, shell  # noqa: F401 - the first is a fixture
from tests.rig.space import eventually
from tests.rig.wheels import unpack_release

LOADERS = today.LOADERS | {"first-steps.md json": today.load_server}


class Release:
    def __init__(self, folder: Path) -> None:
        self.examples = folder / "examples"
        self.pages = {file.name: file.read_text() for file in (folder / "README.md", *folder.glob("docs/*.md"))}

    def blocks(self, page: str, language: str) -> list[str]:
        return [text for kind, text in FENCED.findall(self.pages[page]) if kind == language]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    unpack_release("0.1.0", folder := tmp_path_factory.mktemp("release"))
    return Release(folder)


def test_each_command_line_parses_and_each_option_that_is_named_exists(release):
    blocks = [block for page in release.pages for kind in ("sh", "console") for block in release.blocks(page, kind)]
    commands = [command for block in blocks for line in typed(block) for command in commands_in(line)]
    assert len(commands) > 60
    for name, *arguments in commands:
        parser(name).parse(arguments)
    for name, rest in re.findall(r"`cotal (?!help)([a-z]+)([^`]*)`", FENCED.sub("", "\n".join(release.pages.values()))):
        assert set(re.findall(r"(?<=[ \[])--?[a-z][\w-]*", rest)) <= set(parser(name)._option_string_actions), name


def test_each_file_loads(release, tmp_path_factory):
    """The driver of a host adapter is left out: the changelog says how to change one."""
    loaded = 0
    for page, content in release.pages.items():
        for language, text in FENCED.findall(content):
            if (load := LOADERS.get(f"{page} {language}", LOADERS.get(language))) and "def drive" not in text:
                (file := tmp_path_factory.mktemp("example") / "example").write_text(text)
                load(file)
                loaded += 1
    assert loaded > 15
    for file in release.examples.glob("agents/*.md"):
        today.load_persona(file)


def test_each_example_workflow_runs_on_its_script(release, space):
    for name in ("feature", "review-loop", "watch-builds"):
        program, script = (release.examples / f"{name}.{kind}" for kind in ("cotal.js", "script.json"))
        assert "completed" in space.cotal("run", "simulate", program, "--handler", script)


@pytest.mark.long
async def test_the_readme_works_in_order(release, newcomer):  # noqa: F811
    go, start, ask, console, down = typed(release.blocks("README.md", "sh")[1])
    await newcomer.home.terminal(*shlex.split(go, comments=True)).shows("has joined")
    assert "ann heard: What does this repository do?" in shell(newcomer, start, ask)
    await newcomer.home.terminal(*shlex.split(console, comments=True)).shows("ann")
    assert "is down" in shell(newcomer, down)


@pytest.mark.long
async def test_the_first_steps_work_in_order(release, newcomer):  # noqa: F811
    home, page = newcomer.home, "first-steps.md"
    take_part, start_team, finish_part, next_day = map(typed, release.blocks(page, "console"))
    home.write(".cotal/agents/reviewer.md", *release.blocks(page, "markdown"))
    assert "operator → #general: We freeze at noon" in shell(newcomer, *take_part)

    home.write("cotal.yaml", re.sub(r"agent: \w+", "agent: standin", *release.blocks(page, "yaml")))
    assert ".cotal/worktrees/ui (clean)" in shell(newcomer, *start_team)
    shell(newcomer, "cd .cotal/worktrees/api", "touch export.py", "git add .", "git commit -m Export")
    assert "Removed the worktree" in shell(newcomer, *finish_part)
    assert (home.project / "export.py").exists()
    assert shell(newcomer, "cotal down", *next_day).count("with its conversation") == 2

    (server,) = json.loads(*release.blocks(page, "json"))["mcpServers"].values()
    async with newcomer.mcp(*server["args"][1:]):
        assert "reviewer" in {row["role"] for row in newcomer.json("roster")}


@pytest.mark.long
async def test_the_python_examples_answer(release, own_space):
    sources = [*release.blocks("python-api.md", "python"), *release.blocks("endpoints.md", "python")]
    own_space.home.write(".cotal/agents/reviewer.md", *release.blocks("first-steps.md", "markdown"))
    programs = [await asyncio.create_subprocess_exec(sys.executable, "-c", source) for source in sources]
    try:
        assert "Looking at the parser" in own_space.cotal("ask", "@reviewer", "the parser")
        await eventually(lambda: own_space.run("describe", "com.example.orders").returncode == 0)
        assert own_space.json("invoke", "com.example.orders", "place", "--args", '{"item": "tea"}').startswith("1 ×")
    finally:
        for program in programs:
            program.kill()
            await program.wait()
