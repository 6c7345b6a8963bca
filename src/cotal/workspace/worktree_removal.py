"""Removes a worktree once all that is in it is shown to be elsewhere, and keeps what it takes to undo that.

It looks at the files themselves, since git has many ways to hide one. A removed tree is moved into the git folder, less
its caches and the files that its commit has, and a ref keeps its commits. Everything here blocks.
"""

import contextlib
import errno
import filecmp
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.system.files import changed_at, is_link
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.text import for_terminal, some
from cotal.workspace.files import write_json, write_text
from cotal.workspace.git import Git, Repository
from cotal.workspace.worktrees import (
    TreeRecord,
    Worktree,
    delete_folder,
    free_number,
    hide,
    load_records,
    record_file,
    unmake,
)

# Folders that a tool fills again by itself, known by their name or by a file in them. These alone are not kept.
_CACHES = ("node_modules", "__pycache__")
_CACHE_SIGNS = ("CACHEDIR.TAG", "pyvenv.cfg")
# A virtual environment may be made in a folder that has sources too, so only these entries of it count.
_VENV_PARTS = (
    *("pyvenv.cfg", "CACHEDIR.TAG", ".gitignore", ".lock", "bin", "lib", "lib64", "include", "share", "etc"),
    *("Scripts", "Lib", "Include"),
)
# What builds write. Where git ignores it too, it is no reason to keep a tree.
_BUILD_FOLDERS = """
    build _build .build dist out target obj bin vendor deps coverage htmlcov cmake-build-* *.egg-info .eggs .tox .nox
    .cache .*_cache .*-cache .hypothesis .gradle .next .nuxt .output .svelte-kit .turbo .angular .dart_tool .terraform
    .yarn Pods DerivedData zig-out
""".split()  # noqa: SIM905 - a list would take a line for each
_BUILD_FILES = """
    *.py[co] *.[oad] *.obj *.so *.dylib *.dll *.exe *.out *.class *.jar *.wasm *.map *.tsbuildinfo *.log
    .coverage .coverage.* coverage.xml lcov.info .eslintcache .DS_Store
""".split()  # noqa: SIM905
_SQUASH_CANDIDATES = 30


class Removal(Struct, frozen=True, kw_only=True):
    """What is written down about a removed tree. It is a stored format, so a new field needs a default."""

    version: int = 1
    record: TreeRecord
    tip: str  # of its branch
    private_name: str | None  # of its folder in `.git/worktrees`


def remove(repository: Repository, record: TreeRecord, *, force: bool = False) -> bool:
    """Removes a tree and the branch that was made for it. Returns whether a branch went.

    Without `force`, it refuses if the tree holds work that is nowhere else.
    """
    tree = record.place(repository)
    with repository.changing() as git:
        private = repository.private_folder(tree.path)
        if reason := _always_kept(repository, tree, private) or (not force and _work(repository, record, private)):
            raise CotalError(
                for_terminal(f"The worktree {tree.path} is kept, as it has {reason}."), "failed-precondition"
            )
        try:
            _put_away(repository, git, record, private)
        except OSError as error:
            problem = f"The worktree {tree.path} could not be removed: {error.strerror} ({error.filename})."
            raise CotalError(for_terminal(problem), "failed-precondition") from None
        deleted = record.own_branch and git.attempt("branch", "-D", record.branch)  # unless somebody has it out
        git.attempt("config", "--unset", f"branch.{record.branch}.cotalBase")
        record_file(repository, record.name).unlink(missing_ok=True)
    expire(repository)
    return bool(deleted)


def take_back(tree: Worktree | None) -> None:
    """Deletes a tree that was made for a launch that failed, if nothing has changed in it."""
    if tree is None or tree.as_made is None:
        return
    with contextlib.suppress(CotalError, OSError, KeyError):  # it is gone already, or cannot be read and stays
        repository = Repository.of(tree.root)
        record, private = load_records(repository)[tree.name], repository.private_folder(tree.path)
        untouched = (
            private and _commits_of(Git(tree.path)) == {tree.as_made} and not _always_kept(repository, tree, private)
        )
        if private and untouched and not _loose_work(tree.path, repository.top, _making(record, private)):
            unmake(repository, record, tree.as_made)


def _making(record: TreeRecord, private: Path) -> range:
    """Returns the time in which git and the set-up made a tree's files. Git writes `commondir` once, ahead of them."""
    return range(changed_at(private / "commondir"), record.ready_at or 0)


def _always_kept(repository: Repository, tree: Worktree, private: Path | None) -> str | None:
    if private and (private / "locked").exists():
        return "a lock: lift it with `git worktree unlock`"
    if tree.path.exists() and not (private and tree.exists):
        return "lost its link to the repository: run `git worktree repair` on it, or delete it yourself"
    for checkout in repository.checkouts():
        if tree.path.resolve() in checkout.path.parents and checkout.path.exists():
            return f"the worktree {checkout.path} inside it: remove that first"
    return None


def _work(repository: Repository, record: TreeRecord, private: Path | None) -> str | None:
    """Describes the work that only this tree has, if any, with the way to settle it."""
    tree = record.place(repository)
    if tree.exists and private:
        if operation := Git(tree.path).unfinished():
            return f"{operation} in progress: finish or abort that"
        if reason := _loose_work(tree.path, repository.top, _making(record, private)):
            return f"{reason}, or remove it anyway with `cotal worktrees --prune {record.name} --force`"
    git = repository.git
    own = git.using(GIT_DIR=str(private)) if private else None
    current = own.branch() if own else ""
    others = _other_refs(git, record, current)
    tips = [git.tip(record.branch) if record.own_branch else "", own.commit("HEAD") if own else ""]
    if not all(_is_elsewhere(git, tip, others, record.target) for tip in set(tips) if tip):
        return f"commits that no other branch has: run `cotal land {record.name}`, or merge {current or record.branch}"
    for commit in _set_aside(own) if own else ():
        if not _is_elsewhere(git, commit, others, record.target, unless_empty=True):
            fix = (
                f"keep it with `git branch NAME {commit[:10]}`, or use `cotal worktrees --prune {record.name} --force`"
            )
            return f"a commit that was left on no branch: {fix}"
    return None


def _other_refs(git: Git, record: TreeRecord, current: str) -> list[str]:
    """Lists the commits of the branches and tags that will outlast the tree. Nobody's HEAD is one."""
    own = {record.branch, current} if record.own_branch else {current} - {record.branch}
    listed = git("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes")
    refs = (line.split(" ", 1) for line in listed.splitlines())
    return [commit for commit, ref in refs if re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref) not in own]


def _set_aside(git: Git) -> set[str]:
    """Lists the commits that only a checkout's own refs hold, and those that it left behind on a detached HEAD."""
    left = re.findall(
        r"checkout: moving from ([0-9a-f]{40,64}) to", git.attempt("log", "-g", "--format=%gs", "HEAD", "--")
    )
    return {*filter(git.commit, left), *git("for-each-ref", "--format=%(objectname)", "refs/worktree").split()}


def _is_elsewhere(git: Git, tip: str, others: Sequence[str], target: str | None, *, unless_empty: bool = False) -> bool:
    """Tells whether other refs have a commit, or a branch has taken its changes by a squash, a rebase or a pick."""
    if not git("rev-list", "--max-count=1", "--stdin", tip, stdin="".join(f"^{other}\n" for other in others)):
        return True
    branches = [target, git.branch()] if target else [git.branch()]
    upstreams = [git.commit(f"{branch}@{{upstream}}") for branch in branches if branch]
    for holder in dict.fromkeys([*(git.tip(branch) for branch in branches if branch), *upstreams]):
        if holder not in others or not (bases := git.bases(holder, tip)):
            continue
        if tip in bases:
            return True
        if not (files := set(git.changed(bases[0], tip))):
            return unless_empty
        # Later commits may have changed the same lines again, so the earlier ones are asked too.
        history = git("rev-list", "--reverse", "--stdin", holder, f"^{tip}", stdin=f"--\n:(literal){min(files)}\n")
        for commit in dict.fromkeys([holder, *history.split()[:_SQUASH_CANDIDATES]]):
            if files <= set(git.changed(bases[0], commit)) and git.merge(commit, tip, bases).tree == git.tree(commit):
                return True
    return False


class _Contents:
    """Sorts the files of one checkout, by what is on the disk."""

    def __init__(self, folder: Path) -> None:
        self.git = Git(folder)
        self.intact: list[str] = []  # as its commit has them
        self.cached: list[str] = []
        self.loose: list[str] = []
        self.nested: list[str] = []  # other repositories, such as submodules
        with self.git.spare_index() as git:  # with no flag or time by which git would skip a file
            git = git.using("core.sparseCheckout=false", "core.ignoreStat=false")
            git("read-tree", git.commit("HEAD") or "--empty")
            git.attempt("update-index", "-q", "--refresh")
            self._tracked = set(git.paths("ls-files"))
            self._edited = set(git.paths("diff-files", "--name-only", "--ignore-submodules=all"))
            self._untracked = set(git.paths("ls-files", "--others", "--exclude-standard"))
            # A filter may leave things out of a commit, as one that strips a notebook's output does.
            self.filtered = set(git.paths("ls-files", ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)"))
        self._walk("", in_cache=False)

    def _walk(self, prefix: str, *, in_cache: bool) -> None:
        entries = {entry.name: entry for entry in os.scandir(self.git.folder / prefix)}
        if prefix and ".git" in entries:
            self.nested.append(prefix.rstrip("/"))
            return
        is_venv = not in_cache and "pyvenv.cfg" in entries
        if prefix and not in_cache:
            in_cache = Path(prefix).name in _CACHES or any(sign in entries for sign in _CACHE_SIGNS)
            in_cache = in_cache and not any(name.startswith(prefix) for name in self._tracked)
        for name, entry in entries.items():
            path = prefix + name
            if path == ".git":
                continue
            cached = in_cache and (name in _VENV_PARTS or not is_venv)
            if entry.is_dir(follow_symlinks=False) and not is_link(Path(entry)):
                self._walk(f"{path}/", in_cache=cached)
            elif path in self._tracked and path not in self._edited:
                self.intact.append(path)
            elif entry.is_file() or is_link(Path(entry)):  # and no socket or pipe
                cached = cached and (path not in self._untracked or name.endswith(".pyc"))
                (self.cached if cached else self.loose).append(path)


def _loose_work(folder: Path, twin: Path, making: range) -> str | None:
    """Describes the files in a checkout that are in no commit. `twin` is the same place in the project's checkout."""

    def is_new(path: str) -> bool:
        return changed_at(folder / path) not in making

    contents = _Contents(folder)
    git = contents.git
    ignored = set(git.paths("ls-files", "--others", "--ignored", "--exclude-standard"))
    loose = set(filter(is_new, contents.loose))
    staged = git.paths("diff-index", "--cached", "--name-only", "HEAD", "--") if git.commit("HEAD") else []
    if uncommitted := sorted({*(loose - ignored), *staged, *git.paths("ls-files", "--deleted")}):
        return f"uncommitted changes ({some(uncommitted, 3)}): commit and land them"
    if hidden := sorted(path for path in loose if not (_is_built(path) or _is_same(folder / path, twin / path))):
        return f"ignored files that neither its set-up nor a build made ({some(hidden, 3)}): move them"
    for path in contents.nested:
        if reason := _nested_work(folder / path, twin / path, making):
            return f"the repository {path} inside it, with {reason}"
    return None


def _nested_work(folder: Path, twin: Path, making: range) -> str | None:
    git = Git(folder)
    if Path(git.attempt("rev-parse", "--show-toplevel")) != folder.resolve():
        return "a git folder that cannot be read: move it"
    if reason := _loose_work(folder, twin, making):
        return reason
    unpushed = git("rev-list", "--all", "--not", "--remotes", "--tags").split()
    for commit in unpushed if git("remote") else git("rev-list", "--all").split():
        if not ((twin / ".git").exists() and git.at(twin).commit(commit)):
            return "commits that are nowhere else: push them"
    return None


def _is_built(path: str) -> bool:
    *folders, name = path.split("/")
    return any(fnmatch(name, pattern) for pattern in _BUILD_FILES) or any(
        fnmatch(folder, pattern) for folder in folders for pattern in _BUILD_FOLDERS
    )


def _is_same(file: Path, twin: Path) -> bool:
    """Tells whether a file is only a link, or a copy of one that the project's checkout has."""
    if is_link(file):
        return True
    return twin.is_file() and twin.resolve() != file.resolve() and filecmp.cmp(file, twin, shallow=False)


def _put_away(repository: Repository, git: Git, record: TreeRecord, private: Path | None) -> None:
    """Moves a tree to where it can be restored from. What is needed for that is written before anything is moved."""
    tree, tip = record.place(repository), git.tip(record.branch)
    kept = repository.state / "removed" / f"{time.time_ns()}-{record.name}"
    commits = {tip, *(_commits_of(git.using(GIT_DIR=str(private))) if private else ())} - {""}
    staged = Git(tree.path).attempt("write-tree") if tree.exists else ""
    if commits:
        holder = git.placeholder(
            staged or git.tree(min(commits)), *git("merge-base", "--independent", *commits).split()
        )
        git("update-ref", _ref(kept), holder)
    removal = Removal(record=record, tip=tip, private_name=private.name if private else None)
    try:
        write_json(kept / "removal.json", removal)
        if contents := _Contents(tree.path) if tree.exists else None:
            _move(tree.path, kept / "tree")
        if private:
            _move(private, kept / "git")
    except BaseException:
        if not ((kept / "tree").exists() or (kept / "git").exists()):  # nothing has moved
            _forget(git, kept)
        raise
    for path in {*contents.cached, *contents.intact} - contents.filtered if contents else ():
        with contextlib.suppress(OSError):  # this only saves room
            (kept / "tree" / path).unlink()
            os.removedirs((kept / "tree" / path).parent)


def _move(source: Path, place: Path) -> None:
    """Copies only between disks. `shutil.move` by itself would take apart a folder that Windows has in use."""
    try:
        source.rename(place)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(source, place)


def _commits_of(git: Git) -> set[str]:
    """Lists every commit that a checkout has been at."""
    visited = git.attempt("log", "-g", "--format=%H", "HEAD", "--").split()
    return {git.commit("HEAD"), *visited, *_set_aside(git)}


def _ref(kept: Path) -> str:
    return f"refs/cotal/removed/{kept.name}"


def _removals(repository: Repository) -> Iterator[tuple[Path, float, str]]:
    """Yields each removed tree's folder, the time of its removal and its name, newest first."""
    for kept in sorted((file.parent for file in repository.state.glob("removed/*/removal.json")), reverse=True):
        when, name = kept.name.split("-", 1)
        yield kept, int(when) / 1e9, name


def restorable(repository: Repository) -> list[str]:
    return list(dict.fromkeys(name for _, _, name in _removals(repository)))


def restore(repository: Repository, name: str) -> TreeRecord:
    """Undoes the last removal of a tree that is `restorable`. Its caches are not brought back."""
    with repository.changing() as git:
        if not (kept := next((kept for kept, _, other in _removals(repository) if other == name), None)):
            raise CotalError(f"The worktree {name} has been restored meanwhile: see `cotal worktrees`.", "not-found")
        removal = msgspec.json.decode((kept / "removal.json").read_bytes(), type=Removal)
        known = load_records(repository)
        record, path = removal.record, removal.record.place(repository).path
        private = repository.common / "worktrees" / (removal.private_name or name)
        tip = git.tip(record.branch)
        if os.path.lexists(path) or private.exists() or (record.own_branch and tip not in ("", removal.tip)):
            problem = f"A later worktree or branch has the place of {name}: remove or rename that first."
            raise CotalError(problem, "already-exists")
        if removal.tip and not tip:
            git("branch", "--no-track", record.branch, removal.tip)
        if any(other.number == record.number for other in known.values()):
            record = replace(record, number=free_number(known))
        hide(repository, record.folder)
        record.save(repository)
        if (kept / "git").exists():
            _bring_back(kept, path, private)
            git.at(path).attempt("checkout-index", "--all", "--quiet", "--index")  # it leaves the files that are there
        else:
            git("worktree", "add", "--quiet", str(path), record.branch)
        _forget(git, kept)
    return record


def _bring_back(kept: Path, path: Path, private: Path) -> None:
    (kept / "tree").mkdir(exist_ok=True)
    for source, place in ((kept / "git", private), (kept / "tree", path)):
        place.parent.mkdir(parents=True, exist_ok=True)
        _move(source, place)
    write_text(path / ".git", f"gitdir: {private.as_posix()}\n")  # the project may have moved meanwhile
    write_text(private / "gitdir", f"{path.resolve().as_posix()}/.git\n")


def expire(repository: Repository) -> None:
    """Deletes for good the trees that were removed too long ago to be restored."""
    for kept, when, _ in _removals(repository):
        if time.time() - when > limits.UNDO_DAYS * 86_400:
            _forget(repository.git, kept)


def _forget(git: Git, kept: Path) -> None:
    git.attempt("update-ref", "-d", _ref(kept))
    delete_folder(kept)
