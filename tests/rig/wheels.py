"""An installation of Cotal that a test may upgrade, from wheels of this checkout or of a release."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RELEASES = {"0.1.0": "715b374"}  # the commit of each
_STANDIN = "tests/rig/standin_host"
_SOURCE = ("src", "docs", _STANDIN, "pyproject.toml", "README.md")


def unpack_release(version: str, folder: Path) -> None:
    """Writes out one of RELEASES. The test is skipped in a shallow clone or a source archive, which lacks it."""
    archive = subprocess.run(["git", "archive", RELEASES[version]], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the history of {version}: run `git fetch --unshallow`")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)


class Installation:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        venv.create(folder / "venv", symlinks=True)
        self.cotal = str(folder / "venv/bin/cotal")
        self.standin = folder / "standin_host"  # for PYTHONPATH: the stand-in host that suits the installed version
        self.packages = next(folder.glob("venv/lib/*/site-packages"))
        # The dependencies and pip are borrowed. They come later on the path, so this Cotal hides the checkout's.
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def install(self, version: str) -> None:
        """Installs this checkout under a made-up version number."""
        source = self._folder / version
        for name in _SOURCE:
            if (CHECKOUT / name).is_dir():
                shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(CHECKOUT / name, source)
        stamped = source / "src/cotal/__init__.py"
        stamped.write_text(re.sub('__version__ = ".*"', f'__version__ = "{version}"', stamped.read_text()))
        self._install_from(source)

    def install_release(self, version: str) -> None:
        """Installs one of RELEASES, from this repository's history."""
        unpack_release(version, source := self._folder / version)
        self._install_from(source)

    def _install_from(self, source: Path) -> None:
        shutil.copytree(source / _STANDIN, self.standin, dirs_exist_ok=True)
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True)
        first = [] if (self.packages / "cotal").exists() else ["--ignore-installed"]  # the borrowed one stays
        pip = [self._folder / "venv/bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check", "install"]
        wheel = next(source.glob("dist/*.whl"))
        subprocess.run([*pip, "--no-deps", "--no-index", "--no-compile", *first, wheel], check=True)
