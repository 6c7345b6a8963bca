"""Runs git, from version 2.34 on, and answers questions about commits without touching any checkout.

Everything here blocks.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from cotal.system import processes
from cotal.system.locks import locked, unlock
from cotal.system.programs import direct_command
from cotal.wire.errors import CotalError
from cotal.wire.names import digest
from cotal.wire.text import for_terminal, one_line
from cotal.workspace.files import write_text

SQUASH_TRAILER = "Squashed-from"  # names the commit whose work a squash holds

# A command that one of git's hooks started has these, and they would point us at that hook's checkout.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_OBJECT_DIRECTORY")
_OPTIONS = (
    "--no-optional-locks",  # a look must not make an agent's commit fail
    *("-c", "core.fsmonitor="),
    *("-c", "submodule.recurse=false"),
    *("-c", "log.showSignature=false"),
)
_UNFINISHED = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


def without_git_location(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _LOCATING}


def git_failure(doing: str, folder: Path, stderr: bytes) -> CotalError:
    """Words git's complaint as one of our own errors."""
    said = re.sub(r"(?m)^hint:.*|\b(fatal|error): ", "", stderr.decode(errors="replace"))
    cause = one_line(said, 500, for_terminal).rstrip(".") or "it gave no reason, so look at the repository's hooks"
    return CotalError(f"`git {doing}` failed in {for_terminal(str(folder))}: {cause}.", "failed-precondition")


class Merge(Struct, frozen=True):
    tree: str = ""  # empty if there are conflicts
    conflicts: tuple[str, ...] = ()


class Git(Struct, frozen=True):
    """Git in one folder. Calling it runs a command, and returns its output or raises."""

    folder: Path
    env: dict[str, str] = {}
    settings: tuple[str, ...] = ()  # each as KEY=VALUE
    lock: int | None = None  # git inherits it, so a killed manager's successor waits for git to finish

    def at(self, folder: Path) -> Self:
        return replace(self, folder=folder)

    def using(self, *settings: str, **env: str) -> Self:
        return replace(self, settings=self.settings + settings, env=self.env | env)

    def without_hooks(self) -> Self:
        return self.using(f"core.hooksPath={os.devnull}")

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        settings = [word for setting in self.settings for word in ("-c", setting)]
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            return subprocess.Popen(
                direct_command(["git", *_OPTIONS, *settings, "-C", str(self.folder), *arguments], os.environ),
                env=without_git_location(os.environ) | {"LANGUAGE": "en", "GIT_TERMINAL_PROMPT": "0"} | self.env,
                **pipes,
                **processes.start_options(lock=self.lock),
            )
        except FileNotFoundError:
            raise CotalError("This needs git, which is not installed: install it.", "failed-precondition") from None

    def output(self, *arguments: str, stdin: str = "") -> bytes:
        with self.start(*arguments) as process:
            stdout, stderr = process.communicate(os.fsencode(stdin))
        if process.returncode:
            raise git_failure(arguments[0], self.folder, stderr)
        return stdout

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        return os.fsdecode(self.output(*arguments, stdin=stdin)).removesuffix("\n")

    def attempt(self, *arguments: str) -> str:
        """Runs a command, and returns "" if it fails."""
        try:
            return self(*arguments)
        except CotalError:
            return ""

    def paths(self, command: str, *arguments: str) -> list[str]:
        return self(command, "-z", *arguments).split("\0")[:-1]

    def ignored(self, paths: Sequence[str]) -> list[str]:
        """Picks the paths that a rule ignores."""
        with contextlib.suppress(CotalError):  # which is how git says that there are none
            return self("check-ignore", "-z", "--stdin", stdin="\0".join(paths)).split("\0")[:-1] if paths else []
        return []

    def commit(self, ref: str) -> str:
        """Returns the commit that a name stands for, or ""."""
        if not ref.isprintable():
            return ""
        return self.attempt("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def tip(self, branch: str) -> str:
        """Returns a local branch's commit, or "". A tag of the same name does not count."""
        if not branch.isprintable():
            return ""
        return self.attempt("show-ref", "--verify", "--hash", f"refs/heads/{branch}")

    def branch(self) -> str:
        """Returns the branch that is checked out, or ""."""
        return self.attempt("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")

    def tree(self, commit: str) -> str:
        return self("rev-parse", f"{commit}^{{tree}}")

    def private_folder(self) -> Path:
        """Returns where git keeps this checkout's own state, such as its index."""
        return Path(self("rev-parse", "--absolute-git-dir"))

    def unfinished(self) -> str | None:
        """Names the operation that this checkout is in the middle of, if any."""
        private = self.private_folder()
        return next((words for name, words in _UNFINISHED.items() if (private / name).exists()), None)

    def changed(self, old: str, new: str, *options: str) -> list[str]:
        """Lists the files that differ between two commits. A renamed file has both of its names."""
        return self.paths("diff-tree", "-r", "--name-only", "--ignore-submodules=none", *options, old, new)

    def uncommitted(self) -> list[str]:
        """Lists what is changed or untracked, whatever the person's settings hide from `git status`."""
        options = ("--porcelain", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
        return [line[3:] for line in self.paths("status", *options)]

    def squashed(self, target: str, head: str) -> list[str]:
        """Lists the commits whose work `target` has taken as squashes, since it parted from `head`."""
        trailers = f"--format=%(trailers:key={SQUASH_TRAILER},valueonly)"
        named = re.findall(
            r"(?m)^[0-9a-f]{40,64}$", self("rev-list", "--no-commit-header", trailers, target, f"^{head}")
        )
        return self("rev-list", "--no-walk", "--ignore-missing", *named).split() if named else []

    def bases(self, target: str, head: str, *also: str) -> list[str]:
        """Lists the best common ancestors. Squashed work and `also` count as part of `target`."""
        return self.attempt("merge-base", "--all", head, target, *self.squashed(target, head), *also).split()

    def merge(self, ours: str, theirs: str, bases: Sequence[str]) -> Merge:
        """Merges two commits in a throwaway index, since `git merge-tree` can do so only from version 2.38."""
        with self.spare_index() as git, tempfile.TemporaryDirectory(prefix="cotal-merge-") as empty:
            place = {"GIT_DIR": str(self.private_folder()), "GIT_WORK_TREE": empty}
            git = git.at(Path(empty)).using("core.sparseCheckout=false", GIT_LFS_SKIP_SMUDGE="1", **place)
            git("read-tree", ours)
            # A merge by a newer git reads attributes only from files.
            git("checkout-index", "--index", "-z", "--stdin", stdin=git("ls-files", "-z", ":(glob)**/.gitattributes"))
            try:
                git("merge-recursive", *bases, "--", ours, theirs)
            except CotalError:
                if not (unmerged := git.paths("ls-files", "--unmerged")):
                    raise
                return Merge(conflicts=tuple(dict.fromkeys(line.split("\t", 1)[1] for line in unmerged)))
            return Merge(git("write-tree"))

    def snapshot(self) -> str:
        """Makes a commit on no branch of all that `git add -A` would stage here."""
        with self.spare_index() as git:
            with contextlib.suppress(FileNotFoundError):
                # With its time, by which git knows which entries it can trust.
                shutil.copy2(self.private_folder() / "index", git.env["GIT_INDEX_FILE"])
            git.using("core.safecrlf=false").attempt("add", "--all", "--ignore-errors")
            return git.placeholder(git("write-tree"), "HEAD")

    def placeholder(self, tree: str, *parents: str) -> str:
        """Makes a commit for our own use. The same content always gives the same commit."""
        facts = {"NAME": "Cotal", "EMAIL": "cotal@localhost", "DATE": "2000-01-01T00:00:00Z"}
        who = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in facts.items()}
        return self.using(**who)("commit-tree", "-m", "Kept by Cotal", *(f"-p{parent}" for parent in parents), tree)

    @contextlib.contextmanager
    def spare_index(self) -> Iterator[Self]:
        """Yields git with an empty index of its own."""
        with tempfile.TemporaryDirectory(prefix="cotal-index-") as folder:
            yield self.without_hooks().using("core.splitIndex=false", GIT_INDEX_FILE=f"{folder}/index")


class Checkout(Struct, frozen=True):
    """A line of `git worktree list`."""

    path: Path
    head: str
    branch: str  # empty if its HEAD is detached


class Repository(Struct, frozen=True):
    """The repository that a project is in."""

    root: Path  # the project
    top: Path  # of the checkout that holds it
    common: Path  # the git folder that all its checkouts share
    inside: Path  # the project's place in a checkout

    @classmethod
    def of(cls, root: Path | str) -> Self:
        if not is_repository(Path(root)):
            raise CotalError(
                f"{root} is not in a git repository: run `git init` and commit, or do without a worktree.",
                "failed-precondition",
            )
        found = Git(Path(root))(
            "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir", "--show-prefix"
        )
        if len(paths := found.split("\n")) != 3:
            raise CotalError("The repository's path has a line break in it: rename that folder.", "failed-precondition")
        return cls(Path(root), *map(Path, paths))

    @property
    def git(self) -> Git:
        return Git(self.top)

    @property
    def state(self) -> Path:
        """The folder for our notes on this project. It moves with the repository, and `git clean` leaves it."""
        checkout = "" if (self.top / ".git").is_dir() else self.top.name
        return self.common / "cotal" / digest(repr((checkout, str(self.inside))))

    @contextlib.contextmanager
    def changing(self) -> Iterator[Git]:
        """Yields git for one change at a time, since two at once would fail on git's own locks."""
        self.state.mkdir(parents=True, exist_ok=True)
        with locked(self.common / "cotal" / "lock") as lock:
            try:
                yield replace(self.git, lock=lock)
            finally:
                unlock(lock)  # or a daemon that one of git's hooks started would keep it

    def checkouts(self) -> list[Checkout]:
        found = []
        for block in self.git("worktree", "list", "--porcelain").strip().split("\n\n"):
            facts = dict(line.partition(" ")[::2] for line in block.split("\n"))
            path, branch = Path(facts["worktree"]), facts.get("branch", "").removeprefix("refs/heads/")
            if path == self.common and "bare" not in facts:  # as git names a submodule's main checkout
                path = Path(Git(path).attempt("rev-parse", "--show-toplevel") or self.top)
            found.append(Checkout(path, facts.get("HEAD", ""), branch))
        return found

    def private_folder(self, checkout: Path) -> Path | None:
        """Finds where git keeps a linked checkout's own state, even if the checkout has been deleted."""
        for link in self.common.glob("worktrees/*/gitdir"):
            with contextlib.suppress(OSError):  # it has just been removed
                if (link.parent / os.fsdecode(link.read_bytes()).strip()).resolve() == checkout.resolve() / ".git":
                    return link.parent
        return None

    def exclude(self, folder: Path) -> None:
        """Has git ignore a folder, in a way that outlasts `git clean -x`."""
        if not folder.resolve().is_relative_to(self.top):
            return
        pattern = re.sub(r"([\\*?\[])", r"\\\1", f"/{folder.resolve().relative_to(self.top).as_posix()}/")
        file = self.common / "info" / "exclude"
        if not file.exists():
            write_text(file, "")
        if os.fsencode(pattern) not in file.read_bytes().splitlines():
            with file.open("ab") as lines:
                lines.write(os.fsencode(f"\n# Cotal's worktrees\n{pattern}\n"))


def is_repository(folder: Path) -> bool:
    return any((above / ".git").exists() for above in (folder, *folder.parents))


def fill_submodules(git: Git, sources: Sequence[Path]) -> None:
    """Checks out each submodule that one of the other checkouts in `sources` has, from their copies.

    That needs no network, and finds commits that have not been pushed.
    """
    if not (git.folder / ".gitmodules").exists():
        return
    for line in git.paths("ls-files", "--stage"):
        facts, path = line.split("\t", 1)
        mode, commit, _ = facts.split()
        copies = [source / path for source in sources if (source / path / ".git").exists()] if mode == "160000" else []
        if not copies or not (git.folder / path).is_dir():  # a sparse checkout may leave it out
            continue
        inner = git.at(git.folder / path)
        if not (inner.folder / ".git").exists():
            source = next((copy for copy in copies if git.at(copy).commit(commit)), copies[0])
            git.using("protocol.file.allow=always")(
                "clone", "--no-checkout", "--origin=origin", "--", str(source), path
            )
            origin = git.at(source).attempt("remote", "get-url", "origin")
            inner("remote", "set-url", "--", "origin", origin or str(source))
            if not inner.commit(commit):
                inner("fetch", "--quiet", "origin", commit)
            inner("checkout", "--quiet", "--detach", commit)
        fill_submodules(inner, copies)
