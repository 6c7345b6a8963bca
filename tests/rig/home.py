"""A person's machine in miniature: a fresh home, a project folder, and nothing of the real environment."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.rig.install import WINDOWS, installed
from tests.rig.terminal import Terminal


class Home:
    """Use it in `with`: leaving closes its terminals and deletes its files."""

    def __init__(self, *hosts: str) -> None:
        # Not under pytest's tmp_path, which is too long for the sockets that hosts put in TMPDIR.
        self.root = Path(tempfile.mkdtemp(prefix="cotal-", dir=None if WINDOWS else "/tmp")).resolve()
        self.path, self.project, temporary, commands = (self.root / name for name in ("home", "project", "tmp", "bin"))
        for folder in (self.path, self.project, temporary, commands):
            folder.mkdir(mode=0o700)
        self.env = self._windows_env(temporary, commands) if WINDOWS else self._posix_env(temporary, commands)
        self.env["PATH"] = os.pathsep.join([*(str(installed(host)) for host in hosts), self.env["PATH"]])
        self.state = self.path / ("AppData/Local/Cotal" if WINDOWS else ".cotal")
        self.settings = self.path / ("AppData/Roaming/Cotal" if WINDOWS else ".config/cotal")
        self._terminals: list[Terminal] = []

    def _posix_env(self, temporary: Path, commands: Path) -> dict[str, str]:
        # Only these two are taken from the real PATH, which may hold the developer's own hosts.
        (commands / "cotal").symlink_to(Path(sys.executable).with_name("cotal"))
        if node := shutil.which("node"):
            (commands / "node").symlink_to(node)
        git = [folder] if (folder := os.environ.get("TEST_GIT_FOLDER")) else []  # to try another version
        return {
            "HOME": str(self.path),
            "PATH": ":".join([str(commands), *git, "/usr/bin", "/bin"]),
            "TMPDIR": str(temporary),
            "XDG_RUNTIME_DIR": str(temporary),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "SHELL": "/bin/sh",
        }

    def _windows_env(self, temporary: Path, commands: Path) -> dict[str, str]:
        """Wine's own variables can be kept, since tests/rig/wine.py gives it nothing of the real machine."""
        return dict(os.environ) | {
            "USERPROFILE": str(self.path),
            "HOMEDRIVE": self.path.drive,  # git's home
            "HOMEPATH": str(self.path).removeprefix(self.path.drive),
            "APPDATA": str(self.path / "AppData/Roaming"),
            "LOCALAPPDATA": str(self.path / "AppData/Local"),
            "PATH": f"{commands};{os.environ['PATH']}",
            "TEMP": str(temporary),
            "TMP": str(temporary),
        }

    def enter(self, monkeypatch) -> None:
        """Puts this process in the home too, so that `cotal.join` finds its mesh and never the developer's."""
        for name in [name for name in os.environ if name.startswith(("COTAL_", "XDG_CONFIG"))]:
            monkeypatch.delenv(name)
        for name in ("USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA") if WINDOWS else ("HOME",):
            monkeypatch.setenv(name, self.env[name])
        monkeypatch.chdir(self.project)

    def write(self, path: str | Path, text: str) -> Path:
        """Writes a file, relative to the project unless the path is absolute."""
        file = self.project / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", newline="")
        return file

    def terminal(self, *argv: str | Path, cwd: Path | None = None, **env: str) -> Terminal:
        if WINDOWS:
            pytest.skip("Wine cannot show a terminal UI.")
        self._terminals.append(Terminal(argv, self.env | env, cwd or self.project))
        return self._terminals[-1]

    def close_terminals(self) -> None:
        while self._terminals:
            self._terminals.pop().close()

    def __enter__(self) -> "Home":
        return self

    def __exit__(self, *_) -> None:
        self.close_terminals()
        shutil.rmtree(self.root, ignore_errors=WINDOWS)  # there, a test's working folder cannot be deleted
