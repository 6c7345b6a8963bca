"""Describes a worktree from inside, for whoever starts its agent or reads that agent's result.

All of it blocks. Where git cannot tell, as from another machine, there is simply nothing to say.
"""

from pathlib import Path

from cotal.wire.errors import CotalError
from cotal.wire.messages import Work
from cotal.wire.text import one_line, plural
from cotal.workspace.git import Git, Repository, is_repository
from cotal.workspace.project import PROJECT_FOLDER
from cotal.workspace.worktrees import TreeRecord, load_records, target_of

_NAMED_FILES = 10


def _find(folder: str) -> tuple[Repository, TreeRecord]:
    """Finds the project that a folder's worktree belongs to, and its record of that tree."""
    top = Path(Git(Path(folder))("rev-parse", "--show-toplevel"))
    for root in dict.fromkeys([*top.parents, Repository.of(top).common.parent]):
        if (root / PROJECT_FOLDER).is_dir() and is_repository(root):
            repository = Repository.of(root)
            for record in load_records(repository).values():
                if record.place(repository).path.resolve() == top:
                    return repository, record
    raise CotalError(f"{folder} is in no agent's worktree.", "not-found")


def describe_start(folder: str) -> str:
    """Says what a worktree began from, and which of the project's files it therefore lacks."""
    try:
        repository, record = _find(folder)
        left = [path for path in repository.git.uncommitted() if PROJECT_FOLDER not in Path(path).parts]
    except CotalError:
        return ""
    base = f"Its branch {record.branch} began at {record.target or record.base or 'HEAD'} {(record.start or '')[:10]}"
    names = one_line(", ".join(left[:_NAMED_FILES]), 600) + (" and more" if len(left) > _NAMED_FILES else "")
    lacking = f" The project has {plural(len(left), 'uncommitted file')}, not copied there: {names}." if left else ""
    return f"{base.rstrip()}.{lacking}"


def describe_work(folder: str) -> Work | None:
    """Returns a worktree's branch and commit, and what it adds to the branch that it lands on."""
    git = Git(Path(folder))
    try:
        repository, record = _find(folder)
        target = target_of(repository, record)
        base = (git.bases(f"refs/heads/{target}", "HEAD") if target else []) or [record.start or "HEAD"]
        diffstat = git("diff", "--shortstat", base[0], "HEAD").strip()
        return Work(git.branch() or record.branch, git.commit("HEAD"), diffstat, len(git.uncommitted()))
    except CotalError:
        return None
