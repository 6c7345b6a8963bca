"""Agents' worktrees and the landing queue. Each manager answers for the trees on its own machine.

A `name` in a request is an agent's name or id, or a worktree's name or branch.
"""

from typing import Literal

from msgspec import field

from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.text import plural, some


class Conflict(Contract, frozen=True, kw_only=True):
    other: str = field(name="with")  # a worktree's name, or the target branch
    branch: str
    files: tuple[str, ...]


class Tree(Contract, frozen=True, kw_only=True, omit_defaults=False):
    """A worktree and its work. The diffstat and the conflicts include what is uncommitted."""

    name: str
    path: str
    branch: str | None  # the one that it is on now
    state: Literal["clean", "dirty", "gone"]
    dirty: bool = False
    number: int | None = None
    target: str | None = None  # the branch that it lands on
    head: str | None = None
    ahead: int = 0  # its commits that have not landed
    uncommitted: int = 0  # files
    files: int = 0
    insertions: int = 0
    deletions: int = 0
    conflicts: tuple[Conflict, ...] = ()
    problem: str | None = None  # why git could not read it

    @property
    def work(self) -> str:
        """Sums up its work in a few words."""
        parts = [f"{plural(self.ahead, 'commit')} ahead"] if self.ahead else []
        parts += [f"{plural(self.files, 'file')} +{self.insertions} -{self.deletions}"] if self.files else []
        parts += [f"{self.uncommitted:,} uncommitted"] if self.uncommitted else []
        return self.problem or ", ".join(parts) or "nothing to land"

    @property
    def conflict_summary(self) -> str:
        return "; ".join(f"{conflict.other} ({some(conflict.files, 3)})" for conflict in self.conflicts)


class Trees(Contract, frozen=True):
    trees: tuple[Tree, ...] = ()


class TreeRequest(Contract, frozen=True):
    name: str


class DiffRequest(Contract, frozen=True, kw_only=True):
    name: str
    stat: bool = False
    binary: bool = False  # with the contents of binary files, as `git apply` needs
    paths: tuple[str, ...] = ()  # counted from the top of the tree
    page: str | None = None  # the `next_page` of an earlier reply


class Diff(Contract, frozen=True, kw_only=True):
    """Up to 1 MiB of a unified diff, or of a diffstat."""

    data: bytes
    next_page: str | None = None
    head: str | None = None  # the tree's commit, on the first page

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class RemoveRequest(Contract, frozen=True):
    name: str
    force: bool = False  # even with work that is nowhere else; only an owner may


class Removed(Contract, frozen=True, kw_only=True):
    name: str
    path: str
    branch: str | None = None  # None if it was kept

    @property
    def summary(self) -> str:
        return f"Removed the worktree {self.path}{f' and the branch {self.branch}' if self.branch else ''}."


# asked: an agent's request, which waits for the operator. conflict and red: it went back to its agent.
# failed: something other than the branch is in the way.
LandingState = Literal["asked", "queued", "merging", "checking", "landed", "conflict", "red", "failed", "denied"]
OPEN: tuple[LandingState, ...] = ("asked", "queued", "merging", "checking")


class LandRequest(Contract, frozen=True, kw_only=True):
    names: tuple[str, ...]
    squash: bool = False
    head: str | None = None  # a diff's: it is refused if the tree has moved on from what the caller has read
    into: str | None = None  # only an owner, or an owner's run, may choose this or the check
    check: str | None = None
    # Tasks' ids. It then becomes a task that comes after them, and by default lands their workers' trees.
    after: tuple[str, ...] = ()
    as_task: bool = False  # it becomes a task even without `after`, for a caller that does not wait
    key: str | None = None  # a repeat under this key gives the same landings, whatever has become of them
    shell: str | None = None  # the key to the environment for the check, from `share_shell`


class Landing(Contract, frozen=True, kw_only=True):
    """One commit of one worktree, on its way to a branch."""

    id: str  # such as L3
    name: str  # the worktree's
    branch: str
    tip: str  # later commits on the branch are not part of it
    into: str
    squash: bool = False
    check: str | None = None
    requester: str  # a name
    asked_at: int
    state: LandingState
    detail: str = ""  # a sentence on its state
    files: tuple[str, ...] = ()  # that conflict
    log: str = ""  # the end of a red check's output
    commit: str | None = None  # where `into` stood once it had landed

    @property
    def is_open(self) -> bool:
        return self.state in OPEN

    @property
    def summary(self) -> str:
        words = {
            "asked": f"waits for the operator to allow its landing on {self.into}",
            "queued": f"is queued for {self.into}",
            "merging": f"is being merged with {self.into}",
            "checking": "is being checked",
            "landed": f"landed on {self.into} at {(self.commit or '')[:10]}",
            "conflict": f"conflicts with {self.into} in {some(self.files)}",
            "red": f"failed the check when merged with {self.into}",
            "failed": "did not land",
            "denied": "was denied its landing",
        }
        return f"{self.name} {words[self.state]}. {self.detail}".rstrip()


class Landings(Contract, frozen=True):
    landings: tuple[Landing, ...] = ()  # oldest first
    version: int = 0
    task: str | None = None  # for a request with `after` or `as_task`


class QueueRequest(Contract, frozen=True):
    seen: int | None = None  # a `version`: the answer then waits for a change, or for 45 seconds


class LandingDecision(Contract, frozen=True, kw_only=True):
    id: str
    allow: bool  # False also withdraws a landing that is queued or being checked
    reason: str = ""
    shell: str | None = None


TREES = Command("manager", "worktrees", Nothing, Trees, "anyone", "read", timeout=120)  # stopped agents' too
# A peer may use these on its own tree and on those of the agents that it started.
DIFF = Command("manager", "diff", DiffRequest, Diff, "peer", "read", timeout=120)
REMOVE = Command("manager", "clean-worktree", RemoveRequest, Removed, "peer", timeout=600)
LAND = Command("manager", "land", LandRequest, Landings, "peer", timeout=120)  # answers at once: follow it with QUEUE
QUEUE = Command("manager", "landings", QueueRequest, Landings, "peer", "read", timeout=60)  # the open and the latest
DECIDE = Command("manager", "decide-landing", LandingDecision, Landing, "peer")  # only an owner may allow one
RESTORE = Command("manager", "restore-worktree", TreeRequest, Tree, "owner", timeout=600)
