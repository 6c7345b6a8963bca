"""`cotal demo` on a machine with no agent host, no key and no mesh."""

import contextlib
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.rig.browser import serving
from tests.rig.home import Home
from tests.rig.space import COTAL, eventually
from tests.rig.terminal import ENTER, RIGHT

pytestmark = pytest.mark.slow


def processes_in(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process.cmdline()] if process.environ().get("COTAL_HOME", "").startswith(folder) else []
    return found


@pytest.fixture
async def home():
    """Whatever the test does, the demo must leave nothing."""
    with Home() as home:
        yield home
        home.close_terminals()
        await eventually(lambda: not processes_in(home.env["TMPDIR"]))
        assert [
            path for folder in (home.path, home.project, Path(home.env["TMPDIR"])) for path in folder.iterdir()
        ] == []


def demo(home, *flags):
    return subprocess.run(
        [COTAL, "demo", *flags], env=home.env, cwd=home.project, input="", capture_output=True, text=True, timeout=170
    )


def test_it_runs_to_its_end_unattended(home):
    assert "add --yes" in demo(home, "--plain").stderr
    done = demo(home, "--plain", "--yes")
    assert done.returncode == 0, done.stderr + done.stdout
    for event in (
        "planner (planner, scripted, no-model)",
        "planner → #general",
        "T4 is waiting",
        "frontend → backend",
        "NEEDS YOU (blocked) backend: Bash: python -m unittest",
        "The test passes.",
        "+def escape(cell):",
        "The CSV export is on main",
    ):
        assert event in done.stdout
    history = done.stdout.partition("$ git log")[2]
    assert "Add an Export button" in history and "Escape cells" in history


@pytest.mark.long
async def test_what_the_person_refuses_is_not_run_and_does_not_land(home):
    terminal = home.terminal("cotal", "demo", "--plain")
    for request, answer in (("Bash", "n"), ("Land cotal/backend", "y"), ("Land cotal/frontend", "n")):
        await terminal.shows(f"asks: {request}")
        terminal.type(answer + ENTER)
        if request == "Bash":
            await terminal.shows("I was not allowed to run the test.")
    await terminal.shows("List orders")
    history = terminal.screen.partition("$ git log")[2]
    assert "Escape cells" in history and "Add an Export button" not in history


async def test_in_the_console_it_waits_for_the_operator(home):
    terminal = home.terminal("cotal", "demo")
    await terminal.shows(lambda screen: screen.count("Bash: python -m unittest") == 2, within=120)
    await terminal.press("n", ENTER)
    await terminal.shows("Allow")
    await terminal.press(RIGHT, RIGHT, ENTER)
    await terminal.shows("The test passes")
    terminal.type("q")
    assert await terminal.exited() == 0


async def test_a_signal_while_its_agents_start_cleans_up_too(home):
    async with serving(home, "demo", "--web") as server:
        assert server.link.startswith("http://127.0.0.1:")
        assert processes_in(home.env["TMPDIR"])
    assert server.returncode == 0
