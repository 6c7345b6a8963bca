"""Makes and lists agents' git worktrees. By default they lie inside the project, where a host's trust still applies.

All but `provide` block. `worktree_removal` takes them away again.
"""

import asyncio
import contextlib
import itertools
import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.system.files import allow_deleting, changed_at, is_link
from cotal.system.programs import stays_text
from cotal.system.quoting import shell_quote
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.names import check_token, is_token, quote
from cotal.workspace.files import write_json, write_text
from cotal.workspace.git import Git, Repository, fill_submodules, is_repository, without_git_location
from cotal.workspace.project import PROJECT_FOLDER
from cotal.workspace.shell import run_configured

FOLDER = f"{PROJECT_FOLDER}/worktrees"
BRANCH_PREFIX = "cotal/"
SCRATCH = "_landing-check"  # begins the name of a tree that is no agent's

_CLOCK_TICK_SECONDS = 0.02  # files that are written within one get the same time
_preparing: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


class WorktreeSpec(Struct, frozen=True, kw_only=True):
    root: str
    name: str | None = None  # else it is named after its agent
    base: str | None = None
    branch: str | None = None  # one that exists, or the name for a new one
    prefix: str | None = None
    folder: str | None = None
    setup: str | None = None  # approved already


class Worktree(Struct, frozen=True):
    """Where a worktree is."""

    root: str
    name: str
    branch: str
    folder: str = FOLDER  # counted from the project
    as_made: str | None = None  # the commit that it began at, if this launch made it

    @property
    def path(self) -> Path:
        return Path(os.path.normpath(Path(self.root, self.folder, check_token(self.name, "worktree name"))))

    @property
    def exists(self) -> bool:
        return (self.path / ".git").exists()


class TreeRecord(Struct, frozen=True, kw_only=True):
    """What is written down about a worktree. It is a stored format, so a new field needs a default."""

    version: int = 1
    name: str
    branch: str
    folder: str = FOLDER
    own_branch: bool = True  # it was made for the tree, and goes with it
    base: str | None = None  # as it was given
    start: str | None = None  # the commit that the branch began at
    target: str | None = None  # the branch that its work lands on
    number: int | None = None
    ready_at: int | None = None  # when its set-up ended, in nanoseconds by the file system's clock; 0 if not known
    agent: str | None = None  # the id of the last one that was given it
    parent: str | None = None  # and of whoever started that agent

    def place(self, repository: Repository) -> Worktree:
        return Worktree(str(repository.root), self.name, self.branch, self.folder)

    def save(self, repository: Repository) -> None:
        write_json(record_file(repository, self.name), self)


def record_file(repository: Repository, name: str) -> Path:
    return repository.state / "trees" / f"{name}.json"


def load_records(repository: Repository) -> dict[str, TreeRecord]:
    """Lists a project's worktrees by name. Cotal 0.1.0 kept no records, and marked its branches in git's config."""
    records = {}
    marks = repository.git.attempt("config", "--get-regexp", r"^branch\.cotal/.*\.cotalbase$")
    bases = dict(re.findall(r"(?m)^branch\.cotal/([\w-]+)\.cotalbase (.*)$", marks))
    folders = [link.parent.name for link in repository.root.glob(f"{FOLDER}/*/.git")]
    recorded = {file.stem: file for file in repository.state.glob("trees/*.json")}
    for name in {*bases, *(name for name in folders if is_token(name) and not name.startswith(SCRATCH))}:
        base = bases.get(name)
        target = base if base and repository.git.tip(base) else None
        records[name] = TreeRecord(
            name=name, branch=BRANCH_PREFIX + name, own_branch=name in bases, base=base, target=target, ready_at=0
        )
    for name, file in recorded.items():
        with contextlib.suppress(OSError, ValueError):  # it has just been removed, or is damaged
            records[name] = msgspec.json.decode(file.read_bytes(), type=TreeRecord)
    return {
        name: record
        for name, record in sorted(records.items())
        if record.place(repository).exists or (record.own_branch and repository.git.tip(record.branch))
    }


def target_of(repository: Repository, record: TreeRecord) -> str | None:
    """Returns the branch that a tree lands on: the one that it started from, or else the project's own."""
    return record.target if record.target and repository.git.tip(record.target) else repository.git.branch() or None


def check(wanted: WorktreeSpec, cwd: str) -> None:
    """Refuses what cannot work, and changes nothing."""
    repository = Repository.of(wanted.root)
    git = repository.git
    if cwd != wanted.root and not (is_repository(Path(cwd)) and Repository.of(cwd).common == repository.common):
        raise CotalError(f"{cwd} is outside the project's repository, so no worktree has it: choose another folder.")
    if wanted.base is None and not git.commit("HEAD"):
        raise CotalError("The repository has no commit to start a worktree from: commit first.", "failed-precondition")
    if wanted.base is not None and not git.commit(wanted.base):
        raise CotalError(f"The base {quote(wanted.base)} is no branch, tag or commit: see `git branch`.", "not-found")
    if wanted.name is not None:
        check_token(wanted.name, "worktree name")
    if wanted.branch is not None and not _is_branch_name(git, wanted.branch):
        raise CotalError(f"Git does not allow {quote(wanted.branch)} as the name of a branch: choose another.")
    if wanted.prefix and not _is_branch_name(git, f"{wanted.prefix}name"):
        raise CotalError(
            f"No branch can begin with {quote(wanted.prefix)}: correct worktree.branchPrefix in config.json."
        )
    if wanted.folder is not None and Git(repository.root).attempt("ls-files", "--", f":(literal){wanted.folder}"):
        raise CotalError(
            f"{quote(wanted.folder)} holds the project's own files: correct worktree.folder in config.json."
        )


def _is_branch_name(git: Git, name: str) -> bool:
    return name.isprintable() and name not in ("", "@") and git.attempt("check-ref-format", "--branch", name) == name


async def provide(
    wanted: WorktreeSpec,
    agent: str,
    cwd: str,
    *,
    lasting: bool,
    environ: Mapping[str, str] = os.environ,
    agent_id: str | None = None,
    parent_id: str | None = None,
) -> tuple[Worktree, str]:
    """Returns the worktree, made and set up if it is new, and the folder in it that corresponds to `cwd`.

    An agent with a `lasting` name goes back to the tree of that name. Another never inherits a namesake's work.
    """
    repository = await asyncio.to_thread(Repository.of, wanted.root)
    name = wanted.name or (agent if lasting else await asyncio.to_thread(_unused_name, repository, wanted, agent))
    inside = await asyncio.to_thread(Git(Path(cwd)), "rev-parse", "--show-prefix")
    async with _preparing.setdefault((wanted.root, name), asyncio.Lock()):
        record, made = await asyncio.to_thread(_make, repository, wanted, name, agent_id, parent_id)
        tree = record.place(repository)
        if record.ready_at is None:
            try:
                await asyncio.to_thread(fill_submodules, Git(tree.path), [repository.top])
                env = without_git_location(environ) | variables(repository, record)
                if wanted.setup and (
                    problem := await run_configured(wanted.setup, tree.path, limits.SETUP_SECONDS, env=env)
                ):
                    raise CotalError(
                        f"The worktree.setup command {problem}: correct it in config.json.", "failed-precondition"
                    )
            except BaseException:  # it failed, or its agent was stopped
                if made:
                    await asyncio.to_thread(unmake, repository, record, made)
                raise
            await asyncio.to_thread(_mark_ready, repository, record)
    (tree.path / inside).mkdir(parents=True, exist_ok=True)
    if made and not wanted.name:  # one that has a name may be shared
        tree = replace(tree, as_made=made)
    return tree, str(tree.path / inside)


def variables(repository: Repository, record: TreeRecord) -> dict[str, str]:
    """Returns what a command that runs in a tree is told about it."""
    if not stays_text(record.branch):  # a peer may have chosen it
        raise CotalError(
            f"The shell would read part of the branch {quote(record.branch)} as a command: choose another."
        )
    return {
        "COTAL_PROJECT": str(repository.root),
        "COTAL_WORKTREE": str(record.place(repository).path),
        "COTAL_BRANCH": record.branch,
        "COTAL_WORKTREE_NUMBER": str(record.number or 0),
    }


def _mark_ready(repository: Repository, record: TreeRecord) -> None:
    """Notes the time before which every file in a tree is the work of git or of the set-up."""
    time.sleep(_CLOCK_TICK_SECONDS)
    link = record.place(repository).path / ".git"
    link.touch()
    replace(record, ready_at=changed_at(link)).save(repository)


def _planned(wanted: WorktreeSpec, name: str) -> TreeRecord:
    prefix = BRANCH_PREFIX if wanted.prefix is None else wanted.prefix
    return TreeRecord(
        name=name, branch=wanted.branch or prefix + name, folder=wanted.folder or FOLDER, base=wanted.base
    )


def _unused_name(repository: Repository, wanted: WorktreeSpec, agent: str) -> str:
    def is_free(name: str) -> bool:
        tree = _planned(wanted, name).place(repository)
        return not (name in known or tree.path.exists() or (not wanted.branch and repository.git.tip(tree.branch)))

    known = load_records(repository)
    names = itertools.chain([agent], (f"{agent[:100]}-{number}" for number in itertools.count(2)))
    return next(filter(is_free, names))


def free_number(records: Mapping[str, TreeRecord]) -> int:
    taken = {record.number for record in records.values()}
    return next(number for number in itertools.count(1) if number not in taken)


def _make(
    repository: Repository, wanted: WorktreeSpec, name: str, agent: str | None, parent: str | None
) -> tuple[TreeRecord, str | None]:
    """Returns a tree's record, and the commit that it begins at unless the tree was there already."""
    with repository.changing() as git:
        known = load_records(repository)
        record = known.get(name) or _new_record(repository, wanted, name, known)
        _check_matches(record, wanted)
        record = replace(record, number=record.number or free_number(known), agent=agent, parent=parent)
        tree = record.place(repository)
        hide(repository, record.folder)
        is_namesakes = name not in known and name.casefold() in map(str.casefold, known)  # on a disk that ignores case
        if tree.exists and not is_namesakes:
            record.save(repository)
            return record, None
        if os.path.lexists(tree.path):
            raise CotalError(
                f"The folder {tree.path} is taken: move it, or give the agent another name.", "already-exists"
            )
        git.attempt("worktree", "remove", str(tree.path))  # git still lists one whose folder was deleted
        if other := next((one for one in repository.checkouts() if one.branch == tree.branch), None):
            problem = f"The branch {tree.branch} is checked out in {other.path}: switch away from it there."
            raise CotalError(problem, "conflict")
        record = replace(record, ready_at=None)
        record.save(repository)
        try:
            if record.own_branch and not git.tip(tree.branch):
                git("branch", "--no-track", tree.branch, record.start or "HEAD")
            git("worktree", "add", "--quiet", str(tree.path), tree.branch)  # it tracks a branch that only a remote has
        except CotalError:
            _delete(repository, git, record, record.start)
            raise
        return record, git.tip(tree.branch)


def _new_record(repository: Repository, wanted: WorktreeSpec, name: str, known: Mapping[str, TreeRecord]) -> TreeRecord:
    git, record = repository.git, _planned(wanted, name)
    branch, base = record.branch, wanted.base or "HEAD"
    source = git.attempt("rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", base)
    target = source.removeprefix("refs/heads/") if source.startswith("refs/heads/") else git.branch() or None
    # A tree that starts from a teammate's branch lands where that one does.
    target = next((other.target for other in known.values() if other.branch == target and other.own_branch), target)
    if wanted.branch and (git.tip(branch) or git("for-each-ref", f"refs/remotes/*/{branch}")):
        if wanted.base is not None:
            raise CotalError(
                f"The branch {branch} is there already: leave out the base to work on it.", "already-exists"
            )
        return replace(record, own_branch=False, target=target)
    for other in git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split():
        if other == branch or (other.casefold() == branch.casefold() and git.tip(branch)):  # as some disks have it
            fix = f"work on it with --branch {shell_quote(other)}, or give the agent another name"
            raise CotalError(f"The branch {other} is taken: {fix}.", "already-exists")
        if branch.startswith(f"{other}/") or other.startswith(f"{branch}/"):
            fix = "pass --branch, or set worktree.branchPrefix in config.json"
            raise CotalError(f"Git cannot have the branch {branch} beside {other}: {fix}.", "already-exists")
    return replace(record, base=base, start=git.commit(base), target=target)


def _check_matches(record: TreeRecord, wanted: WorktreeSpec) -> None:
    if wanted.branch not in (None, record.branch):
        problem = f"The worktree {record.name} is there already, on the branch {record.branch}: leave out the branch"
    elif wanted.base not in (None, record.base):
        problem = f"The branch {record.branch} is there already and began at {record.base}: leave out the base"
    else:
        return
    raise CotalError(f"{problem} to go on with it, or choose another name.", "already-exists")


def hide(repository: Repository, folder: str) -> None:
    """Keeps the trees' folder out of `git status` and `git add`."""
    repository.exclude(repository.root / folder)
    if folder == FOLDER and not (ignore := repository.root / folder / ".gitignore").exists():
        write_text(ignore, "*\n")  # this outranks a `!` line in the project's own, and other tools read it too


def unmake(repository: Repository, record: TreeRecord, made_at: str) -> None:
    with repository.changing() as git:
        _delete(repository, git, record, made_at)


def _delete(repository: Repository, git: Git, record: TreeRecord, made_at: str | None) -> None:
    """Deletes a tree that no agent has had. A branch that it took over stays."""
    git.attempt("worktree", "remove", "--force", "--force", str(record.place(repository).path))
    if record.own_branch and made_at == record.start and git.tip(record.branch) == made_at:
        git.attempt("branch", "-D", record.branch)
    if not (record.own_branch and git.tip(record.branch)):
        record_file(repository, record.name).unlink(missing_ok=True)


def delete_folder(folder: Path) -> None:
    """Deletes a folder, even if a build has made parts of it read-only."""
    for above, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_link(Path(above, name))]
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                allow_deleting(Path(above, name))
    shutil.rmtree(folder, ignore_errors=True)


def repair(root: Path) -> None:
    """Links a moved project and its worktrees again, since git knows them by absolute paths."""
    with contextlib.suppress(CotalError):  # it is no repository, or one of them is beyond repair and the rest are done
        repository = Repository.of(root)
        trees = [record.place(repository) for record in load_records(repository).values()]
        if paths := [str(tree.path) for tree in trees if tree.exists]:
            repository.git("worktree", "repair", *paths)


class Access(Struct, frozen=True):
    """What an agent in a tree is given beyond the tree itself."""

    number: int | None
    writable: tuple[str, ...]  # the folders of the repository that a commit writes to
    protected: tuple[str, ...]  # the files in those through which git would take other settings or hooks


def access(tree: Worktree) -> Access:
    """Returns what a launch needs to know of its tree, and makes the folders that a sandbox could not."""
    repository, private = Repository.of(tree.root), Git(tree.path).private_folder()
    records = load_records(repository)
    folders = [private, repository.common / "objects", repository.common / "lfs"]
    if branches := _folder_of_agents_branches(repository, tree, records):
        folders += [repository.common / branches, repository.common / "logs" / branches]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    if branches:  # git passes over this file, and `git gc` deletes an empty folder
        (repository.common / branches / "cotal-keep.lock").touch()
    protected = [private / name for name in ("commondir", "gitdir", "config.worktree")]
    number = records[tree.name].number if tree.name in records else None
    return Access(number, tuple(map(str, folders)), tuple(map(str, protected)))


def _folder_of_agents_branches(repository: Repository, tree: Worktree, records: Mapping[str, TreeRecord]) -> str | None:
    """Returns the folder of refs that holds a tree's branch, unless it holds any of the person's branches too.

    Git moves a branch by renaming a file beside it, so whoever may move one may move all in that folder.
    """
    if "/" not in tree.branch or (repository.common / "reftable").is_dir():  # a reftable holds every branch
        return None
    folder = f"refs/heads/{tree.branch.rpartition('/')[0]}"
    branches = set(repository.git("for-each-ref", "--format=%(refname:lstrip=2)", f"{folder}/").split())
    agents = {tree.branch, *(record.branch for record in records.values() if record.own_branch)}
    return folder if branches <= agents or folder == f"refs/heads/{BRANCH_PREFIX}".rstrip("/") else None
