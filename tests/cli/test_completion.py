import pytest

from tests.rig.home import Home
from tests.rig.space import Space


@pytest.fixture
def shell():
    with Home() as home:
        home.write(".cotal/agents/ann.md", '---\nname: Ann\nrole: lead\nsubscribe: [ops]\nallowPublish: ["a.>"]\n---\n')
        yield Space(home)


def complete(shell, line):
    *words, current = line.split(" ")
    return shell.cotal("__complete", f"--current={current}", "--", *words).split()


def test_candidates_come_from_the_commands_and_the_agent_files(shell):
    for line, candidates in {
        "per": ["personas"],
        "_": [],
        "spawn --model x ": ["ann"],
        "spawn --allow-p": ["--allow-publish"],
        "spawn --agent cl": ["claude"],
        "send ": ["ask", "dm", "msg"],
        "send msg ": ["ops"],
        "send --json ask ": ["lead"],
        "send dm Ann ": [],
    }.items():
        assert complete(shell, line) == candidates, line


def test_a_broken_agent_file_gives_no_candidates_rather_than_some(shell):
    shell.home.write(".cotal/agents/bad.md", "---\n")
    done = shell.run("__complete", "--", "send", "msg")
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "")
    assert "bad.md" in shell.refused("__complete", "--", "spawn", COTAL_COMPLETE_DEBUG="1")
    assert complete(shell, "personas edit ") == ["ann", "bad"]


async def test_an_installed_stub_completes_in_a_real_bash_and_runs_no_file_name(shell):
    home = shell.home
    startup = home.write(home.path / ".bashrc", "PS1='ready> '")
    home.write(".cotal/agents/z$(touch ran).md", "---\nname: z\n---\n")
    for _ in range(2):
        shell.cotal("completion", "install", SHELL="/bin/bash")
    assert startup.read_text().count("completion.bash ]") == 1
    bash = home.terminal("bash", "-i")
    await bash.shows("ready>")
    bash.type("cotal personas show z\t\r")
    await bash.shows("name: z")
    assert not (home.project / "ran").exists()
    bash.type("exit\r")
    await bash.exited()
