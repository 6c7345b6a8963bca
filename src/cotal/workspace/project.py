"""Where things live: the project, this machine's state, and the user's own settings."""

import os
from pathlib import Path

from cotal.system.conventions import state_folder
from cotal.workspace.files import read_text

PROJECT_FOLDER = ".cotal"

# What shows that a folder is a project, although Cotal has never run in it.
_PROJECT_SIGNS = (".git", ".hg", ".jj", ".svn", "cotal.yaml", "pyproject.toml", "package.json", "Cargo.toml", "go.mod")


def cotal_home() -> Path:
    """Returns the folder for keys, stores and approvals, which is kept apart from those that agents work in."""
    return Path(os.environ.get("COTAL_HOME") or state_folder()).expanduser().absolute()


def find_root(start: Path) -> Path:
    """Finds the project that `start` is in: the nearest folder upward that has a `.cotal/`, else `start` itself.

    A linked git worktree stands for the main one, so that all of a repository's trees share one mesh.
    """
    start = start.resolve()
    twin = _in_main_worktree(start)
    for origin in (twin, start) if twin else (start,):
        for folder in (origin, *origin.parents):
            if _has_project_folder(folder):
                return folder
    return next(folder for folder in (twin, *twin.parents) if folder.is_dir()) if twin else start


def enclosing_project(root: Path) -> Path | None:
    """Returns the project that a result of `find_root` is or lies in, or None for a plain folder.

    The home folder does not count, since many people keep their dotfiles in git.
    """
    if _has_project_folder(root):
        return root
    home = Path.home().resolve()
    folders = (folder for folder in (root, *root.parents) if not home.is_relative_to(folder))
    return next((folder for folder in folders if any(os.path.lexists(folder / sign) for sign in _PROJECT_SIGNS)), None)


def _has_project_folder(folder: Path) -> bool:
    marker = folder / PROJECT_FOLDER
    return marker.is_dir() and marker.resolve() not in map(Path.resolve, (cotal_home(), Path.home() / PROJECT_FOLDER))


def _in_main_worktree(start: Path) -> Path | None:
    """Returns the same place in the repository's main worktree, if `start` is in a linked one."""
    top = next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)
    if top is None or not (top / ".git").is_file():
        return None
    private = top / read_text(top / ".git").removeprefix("gitdir:").strip()
    if not (private / "commondir").is_file():  # a submodule, which is a project of its own
        return None
    common = (private / read_text(private / "commondir").strip()).resolve()
    return common.parent / start.relative_to(top) if common.name == ".git" else None  # a bare repository has no main
