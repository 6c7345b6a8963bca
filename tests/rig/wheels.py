"""An installation of Cotal that a test may upgrade: wheels of this checkout, in an environment of their own."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from cotal import __version__

CHECKOUT = Path(__file__).parents[2]


class Installation:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        venv.create(folder / "venv", symlinks=True)
        self.cotal = str(folder / "venv/bin/cotal")
        self.packages = next(folder.glob("venv/lib/*/site-packages"))
        # The dependencies and pip are borrowed. They come later on the path, so this Cotal hides the checkout's.
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def install(self, version: str) -> None:
        source = self._folder / version
        for name in ("src", "docs"):
            shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(CHECKOUT / name, source)
        stamped = source / "src/cotal/__init__.py"
        stamped.write_text(stamped.read_text().replace(f'"{__version__}"', f'"{version}"'))
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True)
        first = [] if (self.packages / "cotal").exists() else ["--ignore-installed"]  # the borrowed one stays
        pip = [self._folder / "venv/bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check", "install"]
        wheel = next(source.glob("dist/*.whl"))
        subprocess.run([*pip, "--no-deps", "--no-index", "--no-compile", *first, wheel], check=True)
