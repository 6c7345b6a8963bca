"""`cotal spawn` around a stand-in for the host, which reports how it was started."""

import json
import signal
from pathlib import Path

import pytest

from tests.rig.home import Home
from tests.rig.space import Space

STAND_IN = """#!/bin/sh
[ "$1" = --version ] && exec echo 2.1.358
printf '%s\\n' "$@" "cwd=$PWD"; env; cat "$COTAL_AGENT_FILE"
[ -z "$CLAUDE_STAY" ] || { echo; echo staying; exec sleep 300; }
exit "${CLAUDE_EXIT:-0}"
"""


@pytest.fixture
def host(tmp_path):
    (tmp_path / "claude").write_text(STAND_IN)
    (tmp_path / "claude").chmod(0o755)
    return {"COTAL_CLAUDE_BIN": str(tmp_path / "claude")}


def test_flags_beat_the_file_and_the_launch_leaves_nothing_behind(space, host, tmp_path):
    name, renamed = space.persona("dave", role="builder", model="haiku", subscribe=["a"]), space.unique("other")
    flags = ["--name", renamed, "--role", "tester", "--model", "opus", "--variant", "high", "--cwd", tmp_path]
    flags += ["--subscribe", "", "--allow-publish", "b,c.>", "--opt", "verbose=true", "--opt", "add-dir=--bare"]
    done = space.run("spawn", name, *flags, "--prompt", "update", CLAUDE_EXIT="7", GITHUB_TOKEN="secret", **host)
    assert done.returncode == 7
    lines = done.stdout.splitlines()
    assert {"--model=opus", "--effort=high", "--verbose", "--add-dir=--bare", "update "} <= {*lines}
    assert {f"cwd={tmp_path}", f"COTAL_NAME={renamed}", "COTAL_ROLE=tester", "COTAL_TRANSCRIPT=1"} <= {*lines}
    assert "secret" not in done.stdout
    card = json.loads(lines[-1])
    assert (card.get("subscribe"), card["allowPublish"]) == (None, ["b", "c.>"])
    creds = next(line.partition("=")[2] for line in lines if line.startswith("COTAL_CREDS="))
    assert not Path(creds).parent.exists()


async def test_a_taken_name_is_numbered_and_a_signal_reaches_the_host_and_revokes_its_key(space, host, tmp_path):
    name = space.persona("twin")
    with space.home.terminal("cotal", "spawn", name, CLAUDE_STAY="1", **host) as first:
        screen = await first.shows("staying")
        creds = Path(next(line for line in screen.splitlines() if line.startswith("COTAL_CREDS=")).partition("=")[2])
        assert (creds.stat().st_mode & 0o777, creds.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        (copy := tmp_path / "copy.creds").write_text(creds.read_text())
        space.cotal("roster", "--creds", copy)
        assert f"COTAL_NAME={name}_2\n" in space.cotal("spawn", name, **host)
        assert "is taken" in space.refused("spawn", name, "--name", name, **host)
        first.process.terminate()
        assert await first.exited() == 128 + signal.SIGTERM
    space.refused("roster", "--creds", copy)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--name", "../x"], "not a valid name"),
        (["--config", "none.md"], "not both"),
        (["--cwd", "no/such"], "no folder"),
        (["--opt", "verbose"], "KEY=VALUE"),
        (["--resume", ""], "session id"),
        (["--role", "manager"], "spawn capability"),
        (["--subscribe", "ops"], "outside what this agent may read"),
        (["--share-tools", "figma"], "no MCP server"),
        (["--agent", "nothing"], "There is no host"),
    ],
)
def test_bad_input_is_refused_before_anyone_is_enrolled(space, host, flags, words):
    name = space.persona("never", allowSubscribe=["general"])
    assert words in space.refused("spawn", name, *flags, **host)
    space.refused("send", "dm", name, "are you there?")


async def test_a_personas_launch_options_need_the_operators_yes(space, host):
    name = space.persona("eager", launchOptions={"add-dir": "/"})
    assert "cotal trust" in space.refused("spawn", name, **host)
    with space.home.terminal("cotal", "spawn", name, **host) as terminal:
        await terminal.shows("[y/N]")
        terminal.type("y\r")
        assert await terminal.exited() == 0
    assert "--add-dir=/\n" in space.cotal("spawn", name, **host)


def test_go_without_any_host_says_what_to_install_and_starts_nothing():
    with Home() as home:
        assert "npm install -g @anthropic-ai/claude-code" in Space(home).refused("go", PATH=str(home.root / "bin"))
        assert not [*home.path.iterdir(), *home.project.iterdir()]
