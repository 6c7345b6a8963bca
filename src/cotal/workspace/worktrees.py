"""Git worktrees for agents. They lie inside the project, where a host's trust in that folder still applies.

All but `provide` block.
"""

import asyncio
import contextlib
import itertools
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from cotal.system import processes
from cotal.system.locks import locked, unlock
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import check_token, digest, quote
from cotal.wire.text import one_line
from cotal.workspace.files import write_text
from cotal.workspace.project import PROJECT_FOLDER
from cotal.workspace.shell import run_configured

_STATUS = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")  # whatever the config says
_preparing: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


class Wish(Struct, frozen=True, kw_only=True):
    root: str
    name: str | None = None  # else it is named after its agent
    base: str | None = None
    setup: str | None = None  # approved already


class Worktree(Struct, frozen=True):
    root: str
    name: str
    as_made: str | None = None  # its `_changes` after the set-up, if this launch made it

    @property
    def path(self) -> Path:
        return Path(self.root, PROJECT_FOLDER, "worktrees", check_token(self.name, "worktree name"))

    @property
    def branch(self) -> str:
        return f"cotal/{self.name}"

    @property
    def exists(self) -> bool:
        return (self.path / ".git").exists()


def _git(cwd: Path | str, *arguments: str, may_fail: bool = False, lock: int | None = None) -> str:
    """With `may_fail`, a failure gives "". Git inherits `lock`, so a killed manager's successor waits for it."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", cwd, *arguments],  # a look must not make an agent's commit fail
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            **processes.start_options(lock=lock),
        )
    except FileNotFoundError:
        raise CotalError("A worktree needs git, which is not installed: install it.", "failed-precondition") from None
    if done.returncode and not may_fail:
        raise CotalError(f"`git {arguments[0]}` failed in {cwd}: {one_line(done.stderr, 400)}", "failed-precondition")
    return "" if done.returncode else done.stdout.removesuffix("\n")


@contextlib.contextmanager
def _changing(tree: Worktree) -> Iterator[Callable[..., str]]:
    """Git for the project, one change at a time: two at once would fail on git's own locks."""
    if not (ignore := tree.path.with_name(".gitignore")).exists():
        write_text(ignore, "*\n")
    with locked(tree.path.with_name(".lock")) as lock:
        try:
            yield partial(_git, tree.root, lock=lock)
        finally:
            unlock(lock)  # or a daemon that one of git's hooks started would keep it


def _commit(cwd: Path | str, ref: str) -> str:
    return _git(cwd, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}", may_fail=True)


def _base_key(tree: Worktree) -> str:
    """Git deletes this setting with the branch, so it also marks the branch as one of ours."""
    return f"branch.{tree.branch}.cotalBase"


def is_repository(folder: Path) -> bool:
    return any((above / ".git").exists() for above in (folder, *folder.parents))


def check(wish: Wish, cwd: str) -> None:
    """Refuses what cannot work, and changes nothing."""
    if not is_repository(Path(wish.root)):
        raise CotalError(
            f"{wish.root} is not in a git repository: run `git init` and commit, or do without a worktree.",
            "failed-precondition",
        )
    common = ("rev-parse", "--path-format=absolute", "--git-common-dir")
    if cwd != wish.root and _git(cwd, *common, may_fail=True) != _git(wish.root, *common):
        raise CotalError(f"{cwd} is outside the project's repository, so no worktree has it: choose another folder.")
    if wish.base is None and not _commit(wish.root, "HEAD"):
        raise CotalError("The repository has no commit to start a worktree from: commit first.", "failed-precondition")
    if wish.base is not None and not (wish.base.isprintable() and _commit(wish.root, wish.base)):
        raise CotalError(f"The base {quote(wish.base)} is no branch, tag or commit: see `git branch`.", "not-found")
    if wish.name is not None:
        check_token(wish.name, "worktree name")


async def provide(
    wish: Wish, agent: str, cwd: str, *, lasting: bool, environ: Mapping[str, str] = os.environ
) -> tuple[Worktree, str]:
    """Returns the worktree, made and set up if it is new, and the folder in it that corresponds to `cwd`.

    An agent with a `lasting` name goes back to the tree of that name. Another never inherits a namesake's work.
    """
    tree = Worktree(wish.root, wish.name or agent)
    if not (wish.name or lasting):
        tree = await asyncio.to_thread(_unused, tree)
    inside = tree.path / await asyncio.to_thread(_git, cwd, "rev-parse", "--show-prefix")
    async with _preparing.setdefault(tree.path, asyncio.Lock()):
        undo = await asyncio.to_thread(_make, tree, wish.base)
        ready = Path(await asyncio.to_thread(_git, tree.path, "rev-parse", "--absolute-git-dir"), "cotal-ready")
        if wish.setup and not ready.exists():
            env = {"COTAL_PROJECT": tree.root, "COTAL_WORKTREE": str(tree.path), "COTAL_BRANCH": tree.branch}
            try:
                if problem := await run_configured(wish.setup, tree.path, limits.SETUP_SECONDS, env={**environ, **env}):
                    raise CotalError(
                        f"The worktree.setup command {problem}: correct it in config.json.", "failed-precondition"
                    )
            except BaseException:  # it failed, or its agent was stopped
                if undo:
                    await asyncio.to_thread(undo)
                raise
        ready.touch()
    inside.mkdir(parents=True, exist_ok=True)
    if undo and not wish.name:  # one that has a name may be shared
        tree = replace(tree, as_made=await asyncio.to_thread(_changes, tree))
    return tree, str(inside)


def _changes(tree: Worktree) -> str:
    """A mark of what is uncommitted, or "". The status alone misses an edit to a file or folder that it lists."""
    if not (status := _git(tree.path, *_STATUS)):
        return ""
    names = _git(tree.path, "ls-files", "-z", "--modified", "--others", "--exclude-standard").split("\0")[:-1]
    stats = [(tree.path / name).lstat() for name in names if os.path.lexists(tree.path / name)]
    return digest(repr((status, names, [(stat.st_size, stat.st_mtime_ns) for stat in stats])), 32)


def _unused(tree: Worktree) -> Worktree:
    names = itertools.chain([tree.name], (f"{tree.name[:100]}-{number}" for number in itertools.count(2)))
    trees = (replace(tree, name=name) for name in names)
    return next(one for one in trees if not (one.path.exists() or _commit(one.root, f"refs/heads/{one.branch}")))


def _make(tree: Worktree, base: str | None) -> Callable[[], None] | None:
    """Gives the way to undo it, unless it was there already."""
    path = str(tree.path)

    def unmake(git: Callable[..., str]) -> None:
        git("worktree", "remove", "--force", path, may_fail=True)
        if not had_branch:
            git("branch", "-D", tree.branch, may_fail=True)

    def undo() -> None:
        with _changing(tree) as git:
            unmake(git)

    with _changing(tree) as git:
        had_branch = _commit(tree.root, f"refs/heads/{tree.branch}")
        began_at = git("config", _base_key(tree), may_fail=True)
        if had_branch and began_at and base not in (None, began_at):
            raise CotalError(
                f"The branch {tree.branch} is there already and began at {began_at}: leave out the base to go on "
                "with it, or choose another name.",
                "already-exists",
            )
        if tree.exists:
            return None
        if tree.path.exists() or (had_branch and not began_at):
            taken = f"The folder {path}" if tree.path.exists() else f"The branch {tree.branch}"
            raise CotalError(f"{taken} is taken: move it, or give the agent another name.", "already-exists")
        git("worktree", "remove", path, may_fail=True)  # git still lists one whose folder was deleted
        try:
            if not had_branch:
                git("config", _base_key(tree), base or "HEAD")
                git("branch", "--no-track", tree.branch, _commit(tree.root, base or "HEAD"))
            git("worktree", "add", "--quiet", path, tree.branch)
        except CotalError:
            unmake(git)
            if not had_branch:
                git("config", "--unset", _base_key(tree), may_fail=True)
            raise
    return undo


def repair(root: Path) -> None:
    """Links a moved project and its worktrees again, since git knows them by absolute paths."""
    if trees := [str(link.parent) for link in root.glob(f"{PROJECT_FOLDER}/worktrees/*/.git")]:
        _git(root, "worktree", "repair", *trees, may_fail=True)  # it repairs the rest if one is beyond that


def look(tree: Worktree) -> tuple[str | None, bool] | None:
    """The branch that it is on now, and whether it has uncommitted changes. None if it is gone."""
    with contextlib.suppress(CotalError):  # git has forgotten it
        if tree.exists:
            return _git(tree.path, "branch", "--show-current") or None, bool(_git(tree.path, *_STATUS))
    return None


def remove(tree: Worktree) -> None:
    """Deletes the tree and its branch, and refuses if that would lose a change or a commit."""
    if not (tree.exists or _git(tree.root, "config", _base_key(tree), may_fail=True)):
        raise CotalError(f"There is no worktree {quote(tree.name)}: see `git worktree list`.", "not-found")
    with _changing(tree) as git:
        if tree.exists and _changes(tree) not in ("", tree.as_made):
            raise _kept(tree, "uncommitted changes: commit and merge them, or discard them")
        tips = {_commit(tree.root, f"refs/heads/{tree.branch}"), _commit(tree.path, "HEAD") if tree.exists else ""}
        base = _commit(tree.root, git("config", _base_key(tree), may_fail=True) or "HEAD")
        current = _git(tree.path, "branch", "--show-current", may_fail=True) if tree.exists else ""
        others = [
            f"--exclude={tree.branch}",
            f"--exclude={current or tree.branch}",
            "--branches",
            *filter(None, [base]),
        ]
        if git("rev-list", "--max-count=1", *filter(None, tips), "--not", *others, "--"):
            raise _kept(tree, f"commits that no other branch has: merge {current or tree.branch}")
        force = ["--force"] if tree.as_made else []
        git("worktree", "remove", *force, str(tree.path), may_fail=not tree.path.exists())
        git("branch", "-D", tree.branch, may_fail=True)  # its agent may have renamed it


def _kept(tree: Worktree, why: str) -> CotalError:
    return CotalError(f"The worktree {tree.path} is kept, as it has {why}, and try again.", "failed-precondition")


def take_back(tree: Worktree | None) -> None:
    """Removes a tree that was made for a launch that failed, if nothing has changed in it."""
    if tree and tree.as_made is not None:
        with contextlib.suppress(CotalError):  # then it holds work, and stays
            remove(tree)
