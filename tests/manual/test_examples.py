"""Loads each example of the manual, and runs what its first pages tell a new user to type."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib

import pytest

from cotal.features.tasks.client import parse_plan
from cotal.feedback.intake import load_keys
from cotal.hosts.host import Host
from cotal.lang.checker import check
from cotal.lang.simulator import read_script
from cotal.wire.registry import Cards
from cotal.workspace.config import ConfigFile
from cotal.workspace.documents import load_json
from cotal.workspace.manifest import load_manifest
from cotal.workspace.personas import load_persona, parse_persona
from tests.manual.reading import FENCED, PAGES, blocks, typed
from tests.rig import standin
from tests.rig.git import Repository
from tests.rig.home import Home
from tests.rig.space import Space, eventually


def load_program(file):
    assert not check(file.read_text()).problems


def load_team(file):
    (file.parent / "people").mkdir()
    for persona in re.findall(r"people/\w+.md", file.read_text()):
        (file.parent / persona).write_text("---\nname: someone\n---\n")
    load_manifest(file)


def load_host(file):
    """The adapter and its driver import and define what they say, and are not run."""
    exec(file.read_text(), names := {"__name__": "example"})
    assert asyncio.iscoroutinefunction(names.get("drive")) or isinstance(names["Acme"](), Host)


def load_server(file):
    server = json.loads(file.read_text())["mcpServers"]["cotal"]
    assert (server["command"], server["args"][0]) == ("cotal", "mcp")


def load_config(file):
    load_json(file).to(ConfigFile)


# By language, or by page and language. None is for an example that another test holds, or that is only output.
LOADERS = {
    "markdown": load_persona,
    "yaml": load_team,
    "js": load_program,
    "json": load_config,
    "toml": lambda file: tomllib.loads(file.read_text())["project"]["entry-points"]["cotal.hosts"],
    "endpoints.md yaml": lambda file: parse_persona(f"---\nname: a\n{file.read_text()}---\n", "example"),
    "feedback.md json": load_keys,
    "mcp.md json": load_server,
    "messaging.md json": lambda file: load_json(file).to(Cards),
    "tasks.md json": lambda file: parse_plan(json.loads(file.read_text())),
    "workflows.md json": lambda file: read_script(json.loads(file.read_text())),
    "writing-a-host.md python": load_host,
    **dict.fromkeys(("", "text", "sh", "console", "machines.md ini", "schema.md json")),
    **dict.fromkeys(("README.md python", "python-api.md python", "endpoints.md python")),
}
EXAMPLES = [
    pytest.param(loader, text, id=f"{page} {number}")
    for page in PAGES
    for number, (language, text) in enumerate(FENCED.findall(PAGES[page]))
    if (loader := LOADERS[f"{page} {language}" if f"{page} {language}" in LOADERS else language])
]


@pytest.mark.parametrize(("load", "text"), EXAMPLES)
def test_an_example_loads(load, text, tmp_path):
    (file := tmp_path / "example").write_text(text)
    load(file)


@pytest.fixture
def newcomer():
    """A git project on a machine that has never run Cotal, and whose one host is the stand-in."""
    with Home() as home:
        standin.configure(home)
        Repository(home)
        space = Space(home)
        try:
            yield space
        finally:
            home.close_terminals()
            for mesh in space.json("meshes"):
                space.cotal("down", "--space", mesh["space"])


def shell(space, *lines):
    options = {"env": space.home.env, "cwd": space.home.project, "stdin": subprocess.DEVNULL, "text": True}
    return subprocess.check_output(["sh", "-ec", "\n".join(lines)], **options)


async def test_the_readme_works_in_order(newcomer):
    home, lines = newcomer.home, typed(blocks("README.md", "sh")[1])
    go, console, start, tasks, approve, diff, land, down, resume, clean = lines
    await home.terminal(*shlex.split(go, comments=True)).shows("has joined")
    assert "Fix the date parser" in shell(newcomer, start, tasks, "cotal tasks --all", approve)
    await home.terminal(*shlex.split(console, comments=True)).shows("ann")
    home.write(".cotal/worktrees/ann/Makefile", "test:\n")
    shell(newcomer, "cd .cotal/worktrees/ann", "git add .", "git commit -m Fix")
    assert "b/Makefile" in shell(newcomer, diff)
    assert "ann landed" in shell(newcomer, land)
    assert "is down" in shell(newcomer, down)
    assert "with its conversation" in shell(newcomer, resume)
    assert "Removed the worktree" in shell(newcomer, clean)


async def test_the_first_steps_work_in_order(newcomer):
    home, page = newcomer.home, "first-steps.md"
    take_part, start_team, add_tasks, approve, review, land, next_day = map(typed, blocks(page, "console"))
    home.write(".cotal/agents/reviewer.md", *blocks(page, "markdown"))
    assert "operator → #general: We freeze at noon" in shell(newcomer, *take_part)

    home.write("cotal.yaml", re.sub(r"agent: \w+", "agent: standin", *blocks(page, "yaml")))
    assert ".cotal/worktrees/ui (clean)" in shell(newcomer, *start_team)
    assert shell(newcomer, *add_tasks).startswith("T1\nT2\n")
    shell(newcomer, approve[0])  # the stand-in asks for no approval, so there is none to allow
    shell(newcomer, "cd .cotal/worktrees/api", "touch export.py", "git add .", "git commit -m Export")
    reviewed = shell(newcomer, *review)
    assert "T1 is done." in reviewed and "b/export.py" in reviewed
    assert "Removed the worktree" in shell(newcomer, *land)
    assert (home.project / "export.py").exists()
    assert shell(newcomer, *next_day).count("with its conversation") == 2

    assert "mesh shop is up too" in newcomer.run("up", "--space", "project").stderr
    (server,) = json.loads(*blocks("mcp.md", "json"))["mcpServers"].values()
    async with newcomer.mcp(*server["args"][1:]):
        assert [server["command"], server["args"][0]] == ["cotal", "mcp"]
        assert "reviewer" in {row["role"] for row in newcomer.json("roster")}


async def test_the_python_examples_answer(own_space):
    (peer,), (endpoint,) = blocks("python-api.md", "python"), blocks("endpoints.md", "python")
    assert textwrap.indent(*blocks("README.md", "python"), "    ") in peer
    own_space.home.write(".cotal/agents/reviewer.md", *blocks("first-steps.md", "markdown"))
    programs = [await asyncio.create_subprocess_exec(sys.executable, "-c", source) for source in (peer, endpoint)]
    try:
        assert "Looking at the parser" in own_space.cotal("ask", "@reviewer", "the parser")
        await eventually(lambda: own_space.run("describe", "com.example.orders").returncode == 0)
        assert own_space.json("invoke", "com.example.orders", "place", "--args", '{"item": "tea"}').startswith("1 ×")
    finally:
        for program in programs:
            program.kill()
            await program.wait()
