"""Makes .venv match the lock file, and does nothing when it already does. It is `scripts/setup run` for Windows."""

import subprocess
import sys
import venv
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOCK, VENV = ROOT / "requirements/run.txt", ROOT / ".venv"


def pip(*arguments: object) -> None:
    install = [VENV / "Scripts/python.exe", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*install, "--no-deps", *arguments], stdout=sys.stderr):
        sys.exit("The install failed. If a mesh runs from this clone, its files are in use: stop it, and try again.")


def main() -> None:
    stamp = VENV / "run.installed"
    wanted = str(zlib.crc32(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes() + LOCK.read_bytes()))
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Cotal needs Python 3.11 or newer; install it, or name it in PYTHON.")
    print("Installing Cotal's dependencies into .venv (once, a few minutes)...", file=sys.stderr)
    if Path(sys.prefix).resolve() != VENV:
        venv.create(VENV, with_pip=True)
    pip("--require-hashes", "-r", LOCK)
    pip("--editable", ROOT)
    stamp.write_text(wanted)


if __name__ == "__main__":
    main()
