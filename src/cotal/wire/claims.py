"""File claims: who is editing which file. They warn, and never lock."""

from cotal.wire.commands import Command, Contract

EDIT_SECONDS = 600  # how long an edit claims its file


class Wanted(Contract, frozen=True):
    paths: tuple[str, ...]  # absolute, with links resolved; a folder stands for all that is in it
    machine: str
    seconds: float = EDIT_SECONDS


class Claim(Contract, frozen=True):
    path: str
    holder: str  # a name
    since: int
    until: int


class Claims(Contract, frozen=True):
    claims: tuple[Claim, ...] = ()


# Answers with the claims of others that the caller has not been told of. If there are none, the paths are the caller's.
WRITE = Command("registry", "write", Wanted, Claims, "peer", timeout=0.5)
