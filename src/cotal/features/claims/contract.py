"""File claims: who is editing which file. They warn, and never lock."""

from cotal.wire.commands import Command, Contract
from cotal.wire.durations import time_since, time_until
from cotal.wire.text import one_line

EDIT_SECONDS = 600  # how long an edit claims its file


class ClaimPath(Contract, frozen=True):
    """A file, or a folder and all that is in it. A worktree inside a folder is a place apart."""

    tree: str  # the machine, and the git worktree if there is one
    path: str  # absolute, with links resolved


class ClaimRequest(Contract, frozen=True):
    places: tuple[ClaimPath, ...] = ()
    seconds: float = EDIT_SECONDS


class FileClaim(Contract, frozen=True):
    path: str
    holder: str  # a name
    since: int  # epoch milliseconds
    until: int


class Claims(Contract, frozen=True):
    claims: tuple[FileClaim, ...] = ()


# Gives the claims in the way that the caller has not yet been stopped for. If there are none, claims the places.
WRITE = Command("registry", "write", ClaimRequest, Claims, "peer", timeout=2)
# Gives the claims in the way. If there are none, claims the places.
TAKE = Command("registry", "claim", ClaimRequest, Claims, "peer")
# Gives the caller's claims that it has ended: those at or under the places, or all if none is named.
RELEASE = Command("registry", "unclaim", ClaimRequest, Claims, "peer")
# Gives the claims that overlap the places. The operator may name none, and gets all.
LIST = Command("registry", "claims", ClaimRequest, Claims, "peer", "read")


def claim_line(claim: FileClaim, now: int) -> str:
    held, left = time_since(claim.since, now), time_until(claim.until, now)
    return f"{one_line(claim.holder)} has held {one_line(claim.path, 500)} for {held} (lapses in {left})"
