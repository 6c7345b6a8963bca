"""Git worktrees for agents. They lie inside the project, where a host's trust in that folder still applies."""

import fcntl
import subprocess
from pathlib import Path

from cotal.wire.errors import CotalError
from cotal.wire.names import check_token
from cotal.wire.text import one_line
from cotal.workspace.files import write_text
from cotal.workspace.locks import locked
from cotal.workspace.project import PROJECT_FOLDER


def is_repository(folder: Path) -> bool:
    return any((above / ".git").exists() for above in (folder, *folder.parents))


def ensure(root: Path, name: str) -> Path:
    """The project's folder in the worktree `name`, which is made from HEAD on the branch cotal/NAME if it is new.

    This blocks.
    """
    trees = root / PROJECT_FOLDER / "worktrees"
    tree, branch = trees / check_token(name, "worktree name"), f"cotal/{name}"
    write_text(trees / ".gitignore", "*\n")
    with locked(trees / ".lock") as lock:

        def git(*arguments: str) -> str:
            # Git inherits the lock, so that the successor of a killed manager waits for the checkout to end.
            done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, pass_fds=[lock])
            if done.returncode:
                raise CotalError(
                    f"Git could not make the worktree {name}: {one_line(done.stderr)}", "failed-precondition"
                )
            return done.stdout.removesuffix("\n")

        try:
            if not (tree / ".git").exists():
                place = [str(tree), branch] if git("branch", "--list", branch) else ["-b", branch, str(tree), "HEAD"]
                git("worktree", "add", "--quiet", *place)
            inside = tree / git("rev-parse", "--show-prefix")
        except FileNotFoundError:
            raise CotalError(
                "A worktree needs git, which is not installed: install it.", "failed-precondition"
            ) from None
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # or a daemon that one of git's hooks started would keep it
    inside.mkdir(parents=True, exist_ok=True)
    return inside
