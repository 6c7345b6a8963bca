"""Makes the commits of a landing, and moves a branch to them without harm to a checkout that has it out.

Everything here blocks.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from cotal.wire.errors import CotalError
from cotal.wire.text import for_terminal, some
from cotal.workspace.git import SQUASH_TRAILER, Git, Repository, git_failure

_TRIES = 4  # since an editor's own use of git takes its locks for a moment
_PAUSE_SECONDS = 0.25


class MergeConflictError(Exception):
    def __init__(self, files: tuple[str, ...]) -> None:
        self.files = tuple(map(for_terminal, files))


def combine(git: Git, onto: str, tip: str, message: str, *, squash: bool = False, bases: Sequence[str] = ()) -> str:
    """Returns a commit that adds the work of `tip` to `onto`, or `onto` if it has that work. No branch moves."""
    if not (bases := bases or git.bases(onto, tip)):
        raise CotalError("The two branches have no commit in common: merge them yourself.", "failed-precondition")
    if tip in bases:
        return onto
    if onto in bases and not squash and git.attempt("config", "merge.ff") != "false":
        return tip
    merge = git.merge(onto, tip, bases)
    if merge.conflicts:
        raise MergeConflictError(merge.conflicts)
    if not squash:
        return _commit(git, merge.tree, message, onto, tip)
    if merge.tree == git.tree(onto):
        return onto
    commits = git("rev-list", "--reverse", "--no-merges", tip, "--not", *bases).split() or [tip]
    name, email, message = git("log", "-1", "--format=%an%n%ae%n%B", commits[0], "--").split("\n", 2)
    later = git("log", "--no-walk=unsorted", "--format=* %s", *commits[1:], "--") if commits[1:] else ""
    trailer = f"--trailer={SQUASH_TRAILER}: {tip}"
    message = git("interpret-trailers", "--no-divider", trailer, stdin=f"{message.strip()}\n\n{later}".strip() + "\n")
    return _commit(git.using(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email), merge.tree, message, onto)


def _commit(git: Git, tree: str, message: str, *parents: str) -> str:
    if not git.attempt("var", "GIT_COMMITTER_IDENT"):
        raise CotalError("Git does not know who you are: set user.name and user.email with `git config`.")
    signed = ["-S"] if git.attempt("config", "--type=bool", "commit.gpgSign") == "true" else []
    try:
        return git("commit-tree", *signed, *(f"-p{parent}" for parent in parents), tree, stdin=f"{message}\n")
    except CotalError as error:
        if not signed:
            raise
        raise CotalError(f"The commit could not be signed: unlock your key, and try again. {error}") from None


def check_can_move(repository: Repository, branch: str, old: str, new: str) -> None:
    """Refuses if moving a branch would get in the way of somebody who is working on it."""
    for file in (
        *repository.common.glob("rebase-*/head-name"),
        *repository.common.glob("worktrees/*/rebase-*/head-name"),
    ):
        if file.read_bytes().strip() == os.fsencode(f"refs/heads/{branch}"):
            raise CotalError(f"{branch} is being rebased: finish or abort that, and try again.", "failed-precondition")
    for folder in _checkouts_of(repository, branch):
        git = Git(folder)
        if operation := git.unfinished():
            problem = f"{folder} is in the middle of {operation}: finish or abort that, and try again."
            raise CotalError(problem, "failed-precondition")
        if files := _in_the_way(git, old, new):
            problem = f"It would overwrite what is uncommitted in {folder} ({some(files)}): commit, stash or move that"
            raise CotalError(for_terminal(f"{problem}, and try again."), "failed-precondition")


def _checkouts_of(repository: Repository, branch: str) -> list[Path]:
    return [one.path for one in repository.checkouts() if one.branch == branch and (one.path / ".git").exists()]


def _in_the_way(git: Git, old: str, new: str) -> list[str]:
    """Lists the uncommitted files that a move would overwrite. Git by itself would overwrite the ignored ones."""
    # What is already as `new` has it is not in the way. A move that a crash cut short leaves it so.
    edited = set(git.uncommitted()) & set(git.changed(old, new)) & set(git.paths("diff-index", "--name-only", new))
    fold = str.casefold if git.attempt("config", "--type=bool", "core.ignoreCase") == "true" else str
    tracked = set(map(fold, git.paths("ls-files")))
    for added in (path for path in git.changed(old, new, "--diff-filter=A") if fold(path) not in tracked):
        for path in (added, *map(str, PurePosixPath(added).parents[:-1])):
            place = git.folder / path
            if place.is_dir() and not place.is_symlink():
                edited.update(git.paths("ls-files", "--others", "--", f":(literal){path}") if path == added else ())
            elif os.path.lexists(place) and fold(path) not in tracked:
                edited.add(path)
    return sorted(edited)


def move(repository: Repository, branch: str, old: str, new: str, why: str) -> bool:
    """Moves a branch forward, with the files of any checkout that has it out. Returns False if it is not at `old`."""
    tries = _TRIES
    while True:
        with repository.changing() as git:
            if git.tip(branch) != old:
                return False
            try:
                _move(repository, git, branch, old, new, why)
                return True
            except CotalError:
                if not (tries := tries - 1):
                    raise
        time.sleep(_PAUSE_SECONDS)


def _move(repository: Repository, git: Git, branch: str, old: str, new: str, why: str) -> None:
    """Holds git's locks on the branch and on HEAD while the files change, so nobody commits or switches meanwhile."""
    folders = _checkouts_of(repository, branch)
    git = git.at(folders[0]) if folders else git
    with git.start("update-ref", "-m", why, "--stdin") as update:  # if we die, it sees its input end and gives up
        assert update.stdin and update.stdout
        update.stdin.write(os.fsencode(f"start\nupdate refs/heads/{branch} {new} {old}\nprepare\n"))
        update.stdin.flush()
        if b"prepare: ok\n" not in (update.stdout.readline(), update.stdout.readline()):
            raise git_failure("update-ref", git.folder, update.communicate()[1])
        if _checkouts_of(repository, branch) != folders:
            raise CotalError(f"{branch} was being switched to or from: try again.", "conflict")
        check_can_move(repository, branch, old, new)
        for folder in folders:
            git.at(folder).attempt("update-index", "-q", "--refresh")
            git.at(folder)("read-tree", "-m", "-u", old, new)
        stderr = update.communicate(b"commit\n")[1]
    if update.returncode:
        for folder in folders:
            git.at(folder).attempt("read-tree", "-m", "-u", new, old)
        raise git_failure("update-ref", git.folder, stderr)
