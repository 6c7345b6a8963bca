"""An agent's side of file claims."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from cotal.agent.peer import Peer
from cotal.features.claims import contract
from cotal.features.claims.contract import ClaimPath, ClaimRequest, FileClaim, claim_line
from cotal.system.files import machine_name
from cotal.wire import limits
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.workspace.project import find_root

_REST_SECONDS = 30
_LISTED = 10


def _worktree(path: str) -> str:
    """Finds the git worktree that holds a path, or "". It runs before every edit, so it does without pathlib."""
    while path and not os.access(f"{path}/.git", os.F_OK):
        path = path.rpartition("/")[0]
    return path


def place(path: str, cwd: str | None = None) -> ClaimPath:
    if not path or not path.isprintable() or len(path) > limits.PATH_CHARS:
        raise CotalError(f"{quote(path)} is not a path.")
    real = os.path.realpath(os.path.join(cwd or "", os.path.expanduser(path)))  # noqa: PTH111, PTH118
    real = real.replace(os.sep, "/")  # the registry may run on another system
    return ClaimPath(tree=f"{machine_name()}:{_worktree(real)}", path=real)


def project_folder() -> Path:
    here = Path.cwd().resolve()
    return Path(_worktree(str(here)) or find_root(here))


def project_place(path: str) -> ClaimPath:
    found, project = place(path), project_folder()
    if not Path(found.path).is_relative_to(project):
        raise CotalError(f"{quote(path, 200)} is outside the project: name a file or folder in {project}.")
    if "*" in path and not os.path.lexists(found.path):
        raise CotalError(f"{quote(path, 200)} is a pattern: name each file, or the folder that holds them.")
    return found


def in_the_way(claims: Iterable[FileClaim]) -> str:
    listed = list(claims)[:_LISTED]
    names = " or ".join(dict.fromkeys(quote(claim.holder, limits.NAME_CHARS) for claim in listed))
    return f"{'; '.join(claim_line(claim, now_ms()) for claim in listed)}. Reach {names} with cotal_ask or cotal_dm."


class WriteGuard:
    """Claims files as the agent edits them. Claims are advice, so the edit goes through whatever fails here."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._resting_until = 0.0

    async def check(self, paths: Iterable[str], cwd: str | None, *, stops: bool = True) -> str | None:
        if (client := self._peer.client_if_up) is None or time.monotonic() < self._resting_until:
            return None
        try:
            places = tuple(place(path, cwd) for path in paths if path)[: limits.CLAIM_PATHS]
            claims = (await client.call(contract.WRITE, ClaimRequest(places=places))).claims if places else ()
        except (CotalError, OSError, ValueError) as error:
            if isinstance(error, CotalError) and error.code == "deadline-exceeded":
                self._resting_until = time.monotonic() + _REST_SECONDS  # a hung daemon must not slow every edit
            return None
        if not claims:
            return None
        if not stops:
            return f"You are editing what a teammate has claimed: {in_the_way(claims)}"
        return f"Cotal stopped this write once: {in_the_way(claims)} To write anyway, make the same call again."
