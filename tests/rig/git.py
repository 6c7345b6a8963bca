"""A project under git, as a person has it."""

import subprocess
from pathlib import Path

from tests.rig.home import Home


class Repository:
    def __init__(self, home: Home) -> None:
        self._home = home
        home.write(home.path / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
        home.write(".gitignore", ".env\n")
        home.write("src/app.txt", "first\n")
        self("init", "--initial-branch=main")
        self("add", ".gitignore", "src")
        self("commit", "-m", "First")

    def __call__(self, *arguments: str, cwd: Path | str | None = None) -> str:
        done = subprocess.run(
            ["git", *arguments], cwd=cwd or self._home.project, env=self._home.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def tree(self, name: str) -> Path:
        return self._home.project / ".cotal/worktrees" / name

    def has(self, name: str) -> bool:
        """Tells whether anything is left of that worktree: its folder, its branch, its settings or git's note of it."""
        traces = self("branch", "--list") + self("worktree", "list") + self("config", "--list")
        return self.tree(name).exists() or f"/{name}" in traces
