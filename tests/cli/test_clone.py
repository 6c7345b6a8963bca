"""A first `scripts/cotal` in a fresh clone, on the Pythons and machines that people have."""

import os
import shutil
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from tests.rig import standin
from tests.rig.home import Home
from tests.rig.space import Space
from tests.rig.wheels import CHECKOUT
from tests.runs.playing import git, make_repository

pytestmark = [pytest.mark.online, pytest.mark.timeout(900)]

# Debian's Python does this without python3-venv: it makes the environment, and then fails to put pip in it.
WITHOUT_VENV_PACKAGE = f"""#!/bin/sh
[ "$1 $2" = "-m venv" ] || exec {sys.executable} "$@"
{sys.executable} "$@" --without-pip
exit 1
"""


@pytest.fixture
def home():
    with Home() as home:
        for name in ("src", "docs", "scripts", "requirements"):
            shutil.copytree(CHECKOUT / name, home.root / "clone" / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(CHECKOUT / name, home.root / "clone")
        yield home


def first_run(home, **env):
    command = [home.root / "clone/scripts/cotal", "--version"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def test_a_first_run_that_failed_works_once_its_cause_is_fixed(home):
    python = home.write(home.root / "bin/python3", WITHOUT_VENV_PACKAGE)
    python.chmod(0o755)
    path = f"{python.parent}:{os.environ['PATH']}"
    failed = first_run(home, PATH=path, PYTHON="")
    assert failed.returncode == 1 and "python3-venv" in failed.stderr

    python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    done = first_run(home, PATH=path, PYTHON="")
    assert done.stdout.startswith("cotal "), done.stderr


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is needed to install conda-forge's Python")
def test_a_mesh_runs_on_the_newest_python_of_conda_forge(home):
    prefix = home.root / "conda"
    subprocess.run(["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "python"], check=True)
    done = first_run(home, PYTHON=str(prefix / "bin/python"))
    assert done.returncode == 0, done.stderr
    with Space(home, program=str(home.root / "clone/scripts/cotal")) as space:
        assert os.getsid(space.pids["daemon"]) == space.pids["daemon"]
        space.cotal("send", "dm", "operator", "from conda")
        assert "from conda" in space.cotal("inbox")


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is needed to install conda-forge's Python")
@pytest.mark.parametrize("python", ["python=3.11", "python"], ids=["oldest", "newest"])
def test_it_installs_from_a_wheel_and_from_a_git_url(home, python):
    """With the newest dependencies that pyproject.toml allows, and not the locked ones."""
    prefix, clone = home.root / "conda", home.root / "clone"
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", python], check=True)
    make_repository(clone)
    git(clone, "add", ".")
    git(clone, "commit", "-m", "Cotal")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=clone, check=True)
    for name, source in {"wheel": next(clone.glob("dist/*.whl")), "git": f"git+{clone.as_uri()}"}.items():
        subprocess.run([prefix / "bin/python", "-m", "venv", venv := home.root / name], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", "--no-compile", source], check=True)
        standin.configure(home)
        with Space(home, "--space", name, program=str(venv / "bin/cotal")) as space:
            space.cotal("start", "default", "--name", "ann")
            assert "ann heard: Installed?" in space.cotal("ask", "ann", "Installed?")
            assert "readmit" in space.cotal("docs", "machines")
        assert list(venv.glob("lib/*/site-packages/cotal/views/web/static/index.html"))


@pytest.mark.long
@pytest.mark.parametrize("machine", ["x86_64", "arm64"])
def test_every_locked_package_has_a_wheel_for_a_mac(machine, tmp_path):
    lines = (CHECKOUT / "requirements/run.txt").read_text().splitlines()
    locked = [Requirement(line.rstrip(" \\")) for line in lines if not line.startswith(" ")]
    mac = {"sys_platform": "darwin", "platform_machine": machine}
    pins = [f"{pin.name}{pin.specifier}" for pin in locked if not pin.marker or pin.marker.evaluate(mac)]
    target = ["--only-binary=:all:", f"--platform=macosx_13_0_{machine}", "--python-version=3.13"]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", tmp_path]
    subprocess.run([*download, *target, *pins], check=True)
