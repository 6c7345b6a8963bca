"""An agent's side of file claims."""

import os
from collections.abc import Iterable
from pathlib import Path

from cotal.agent.peer import Peer
from cotal.wire import claims
from cotal.wire.errors import CotalError


async def before_write(peer: Peer, paths: Iterable[str], cwd: str | None) -> str | None:
    if peer.joined is None or not peer.joined.client.link.up.is_set():
        return None
    resolved = tuple(os.path.realpath(Path(cwd or "", path)) for path in paths)
    try:
        held = await peer.joined.client.call(claims.WRITE, claims.Wanted(paths=resolved, machine=os.uname().nodename))
    except CotalError:
        return None  # claims are advice, so an edit never waits for the registry
    return "\n".join(f"{claim.holder} is editing {claim.path}." for claim in held.claims) or None
