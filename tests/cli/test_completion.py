import shutil
import subprocess
from pathlib import Path

import pytest

from tests.rig.home import Home
from tests.rig.space import Space

pytestmark = pytest.mark.slow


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


@pytest.mark.long
def test_the_line_in_a_powershell_profile_reads_the_same_in_any_code_page(shell):
    printed = shell.cotal("completion", "install", "powershell", XDG_CONFIG_HOME=str(shell.home.root / "José"))
    profile = Path(printed.partition(" installed in ")[2].partition(", and works")[0])
    assert "Jos%C3%A9" in profile.read_text("ascii")


@pytest.mark.online
@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is needed to install PowerShell")
@pytest.mark.long
def test_an_installed_stub_completes_in_a_real_powershell_and_runs_no_file_name(shell):
    home, prefix = shell.home, shell.home.root / "conda"
    subprocess.run(["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "powershell"], check=True)
    home.write(".cotal/agents/z$(ni ran)'.md", "---\nname: z\n---\n")
    profile = home.write(home.path / ".config/powershell/Microsoft.PowerShell_profile.ps1", "")
    profile.write_text("Set-Alias ll ls", "utf-16")
    for _ in range(2):
        shell.cotal("completion", "install", "powershell")
    assert profile.read_text("utf-16").count("Test-Path") == 1
    script = """
        foreach ($line in 'cotal per', 'cotal send msg ', "cotal personas show 'a", 'cotal personas show z') {
          ($text = (TabExpansion2 $line $line.Length).CompletionMatches.CompletionText)
        }
        Invoke-Expression "cotal personas show $text" | Select-String -Raw name
    """
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    printed = Space(home, program=prefix / "bin/pwsh").cotal("-File", home.write("try.ps1", script), **quiet)
    assert printed.splitlines() == ["personas", "ops", "ann", "'z$(ni ran)'''", "name: z"]
    assert not (home.project / "ran").exists()
