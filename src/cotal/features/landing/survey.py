"""Works out what each worktree of a project holds, and what it would conflict with. No tree is touched.

A tree is read again only after something in it has changed, which keeps `cotal ps` quick. Everything here blocks.
"""

import itertools
import re
import shutil
import threading
import time
from functools import lru_cache
from pathlib import Path, PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from cotal.features.landing.contract import Conflict, Diff, DiffRequest, Tree
from cotal.system.folder_watch import FolderWatch
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.text import for_terminal
from cotal.workspace.files import write_text
from cotal.workspace.git import Checkout, Repository
from cotal.workspace.worktrees import TreeRecord, load_records, target_of

_SCRATCH_SECONDS = 86_400
_CONFLICT_FILES = 100  # that a row names for each conflict


class _Reading(Struct, frozen=True):
    """What a tree held when it was last read."""

    head: str
    snapshot: str  # a commit that also has its uncommitted work
    uncommitted: int = 0


class _Work(Struct, frozen=True):
    """What a snapshot adds to its base."""

    base: str
    ahead: int
    files: frozenset[str]
    totals: tuple[int, int, int]  # files, insertions and deletions


class Survey:
    def __init__(self, repository: Repository, watch: FolderWatch, scratch: Path) -> None:
        """Surveys one repository. Snapshots' objects go in `scratch`, or they would pile up in the repository."""
        self.repository = repository
        self._watch = watch
        self._scratch = scratch
        self._git = repository.git.without_hooks().using(GIT_OBJECT_DIRECTORY=str(scratch))
        self._lock = threading.Lock()
        self._work = lru_cache(1024)(self._find_work)
        self._conflicts = lru_cache(8192)(self._find_conflicts)
        self._rows: list[tuple[TreeRecord, Tree]] = []
        self._readings: dict[Path, _Reading] = {}
        self._emptied_at: float | None = None

    def trees(self) -> list[tuple[TreeRecord, Tree]]:
        with self._lock:
            return self._current_rows()

    def _current_rows(self) -> list[tuple[TreeRecord, Tree]]:
        self._prepare_scratch()
        rows = [row for _, row in self._rows]
        if not rows or self._watch.has_changed(self.repository.state) or any(map(self._may_be_stale, rows)):
            self._watch_repository()
            known, self._readings, self._rows = self._readings, {}, []  # so that a failure leaves nothing stale
            self._rows = self._survey(known)
        return self._rows

    def _may_be_stale(self, row: Tree) -> bool:
        if row.state == "gone":
            return Path(row.path).exists()
        return bool(row.problem) or self._watch.has_changed(Path(row.path))

    def diff(self, record: TreeRecord, request: DiffRequest) -> Diff:
        if request.page:
            if not (page := re.fullmatch(r"([0-9a-f]+) ([0-9a-f]+) ([0-9]{1,15})", request.page)):
                raise CotalError("That is no page of a diff: pass the `nextPage` of an earlier reply.")
            base, snapshot, start, head = page[1], page[2], int(page[3]), None
        else:
            with self._lock:
                self._current_rows()
                path = record.place(self.repository).path
                reading = self._readings.get(path) or self._read(record, self._checkouts(), {})
                work = self._work(self._target(record)[1], record.start, reading)
            base, snapshot, start, head = work.base, reading.snapshot, 0, reading.head
        if any("\0" in path for path in request.paths):
            raise CotalError("A path holds a NUL character: remove it.")
        form = "--stat=120" if request.stat else "--binary" if request.binary else "--patch"
        git = self._git.using("core.quotePath=false")
        data = git.output("diff-tree", "-r", "--find-renames", form, base, snapshot, "--", *request.paths)
        end = len(data)
        if end - start > limits.MIB:
            end = data.rfind(b"\n", start, start + limits.MIB) + 1 or start + limits.MIB
        return Diff(data=data[start:end], next_page=f"{base} {snapshot} {end}" if end < len(data) else None, head=head)

    def _prepare_scratch(self) -> None:
        if self._emptied_at is None or time.monotonic() - self._emptied_at > _SCRATCH_SECONDS:
            shutil.rmtree(self._scratch, ignore_errors=True)
            write_text(self._scratch / "info" / "alternates", f"{self.repository.common / 'objects'}\n", private=True)
            self._emptied_at, self._readings, self._rows = time.monotonic(), {}, []

    def _watch_repository(self) -> None:
        """Watches all that a tree's row depends on, other than the tree: the branches, the settings and our records."""
        key, common = self.repository.state, self.repository.common
        self._watch.begin(key)
        for folder in (common, common / "info", common / "reftable", self.repository.git.private_folder()):
            self._watch.add(key, folder)
        self._watch.add(key, common / "refs" / "heads", deep=True)
        self._watch.add(key, common / "cotal", deep=True, skip={str(key / "removed")})

    def _checkouts(self) -> dict[Path, Checkout]:
        return {checkout.path: checkout for checkout in self.repository.checkouts()}

    def _survey(self, known: dict[Path, _Reading]) -> list[tuple[TreeRecord, Tree]]:
        records, checkouts = load_records(self.repository), self._checkouts()
        rows: dict[str, Tree] = {}
        changes: dict[str, tuple[str, frozenset[str]]] = {}
        one_for_each_target = {record.target: record for record in records.values()}
        targets = {wanted: self._target(record) for wanted, record in one_for_each_target.items()}
        for name, record in records.items():
            tree, (target, target_tip) = record.place(self.repository), targets[record.target]
            checkout = checkouts.get(tree.path.resolve()) if tree.exists else None
            branch = (checkout.branch or None) if checkout else record.branch
            row = Tree(
                name=name,
                path=str(tree.path),
                branch=branch,
                state="clean" if checkout else "gone",
                number=record.number,
                target=target,
            )
            try:
                reading = self._readings[tree.path] = self._read(record, checkouts, known)
                work = self._work(target_tip, record.start, reading)
                rows[name] = self._with_work(row, reading, work, target_tip)
                changes[name] = reading.snapshot, work.files
            except CotalError as error:
                rows[name] = replace(row, problem=str(error))
        for one, other in itertools.combinations(changes, 2):
            (ours, our_files), (theirs, their_files) = changes[one], changes[other]
            if _overlap(our_files, their_files) and (files := self._conflicts(ours, theirs)):
                for name, rival in ((one, other), (other, one)):
                    conflict = Conflict(other=rival, branch=rows[rival].branch or records[rival].branch, files=files)
                    rows[name] = replace(rows[name], conflicts=(*rows[name].conflicts, conflict))
        return [(record, rows[name]) for name, record in records.items()]

    def _with_work(self, row: Tree, reading: _Reading, work: _Work, target_tip: str) -> Tree:
        files, insertions, deletions = work.totals
        if row.target and files and (clashing := self._conflicts(target_tip, reading.snapshot)):
            row = replace(row, conflicts=(Conflict(other=row.target, branch=row.target, files=clashing),))
        return replace(
            row,
            state="dirty" if reading.uncommitted else row.state,
            dirty=bool(reading.uncommitted),
            head=reading.head,
            ahead=work.ahead,
            uncommitted=reading.uncommitted,
            files=files,
            insertions=insertions,
            deletions=deletions,
        )

    def _read(self, record: TreeRecord, checkouts: dict[Path, Checkout], known: dict[Path, _Reading]) -> _Reading:
        tree = record.place(self.repository)
        checkout = checkouts.get(tree.path.resolve()) if tree.exists else None
        if checkout is None:
            return _Reading(tip := self._git.tip(record.branch), tip)
        last = known.get(tree.path)
        if last and last.head == checkout.head and not self._watch.has_changed(tree.path):
            return last
        git = self._git.at(tree.path)
        self._watch.begin(tree.path)
        ignored = git.paths("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        # That also lists a folder in which each file happens to be ignored, though its next file may not be.
        folders = git.ignored([path.removesuffix("/") for path in ignored if path.endswith("/")])
        self._watch.add(tree.path, tree.path, deep=True, skip={str(tree.path / path) for path in folders})
        self._watch.add(tree.path, git.private_folder())
        uncommitted = len(git.uncommitted())
        return _Reading(checkout.head, git.snapshot() if uncommitted else checkout.head, uncommitted)

    def _target(self, record: TreeRecord) -> tuple[str | None, str]:
        """Returns the branch that a tree lands on, and the commit to compare the tree with."""
        target = target_of(self.repository, record)
        return target, self._git.tip(target) if target else self._git.commit("HEAD")

    def _find_work(self, target: str, start: str | None, reading: _Reading) -> _Work:
        git = self._git
        bases = git.bases(target, reading.head, *([start] if start and git.commit(start) else []))
        base = bases[0] if bases else git("mktree")
        summary = git("diff-tree", "-r", "--find-renames", "--shortstat", base, reading.snapshot)
        counts = {word: int(number) for number, word in re.findall(r"(\d+) (file|insertion|deletion)", summary)}
        return _Work(
            base=base,
            ahead=int(git("rev-list", "--count", reading.head, "--not", *bases)),
            files=frozenset(git.changed(base, reading.snapshot)),
            totals=(counts.get("file", 0), counts.get("insertion", 0), counts.get("deletion", 0)),
        )

    def _find_conflicts(self, ours: str, theirs: str) -> tuple[str, ...]:
        git = self._git
        if not (bases := git.bases(ours, theirs)):
            return ()
        if not _overlap(frozenset(git.changed(bases[0], ours)), frozenset(git.changed(bases[0], theirs))):
            return ()
        return tuple(map(for_terminal, git.merge(ours, theirs, bases).conflicts[:_CONFLICT_FILES]))


def _overlap(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    """Tells whether two sets of changes share a file, or one has a file where the other has a folder."""
    return not (ours.isdisjoint(_with_folders(theirs)) and theirs.isdisjoint(_with_folders(ours)))


@lru_cache(256)
def _with_folders(files: frozenset[str]) -> frozenset[str]:
    return files | {str(folder) for file in files for folder in PurePosixPath(file).parents}
