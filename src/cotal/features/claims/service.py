"""Keeps file claims. They last minutes and only warn, so they live in memory and end with the daemon."""

from collections.abc import Iterator

from msgspec import Struct

from cotal.features.claims.contract import LIST, RELEASE, TAKE, WRITE, ClaimPath, ClaimRequest, Claims, FileClaim
from cotal.mesh.directory import member
from cotal.mesh.services import Service
from cotal.registry.service import Registry
from cotal.wire import limits
from cotal.wire.authority import is_operator
from cotal.wire.durations import age, now_ms
from cotal.wire.errors import CotalError

_TIDY_MS = 60_000


class _ActiveClaim(Struct, eq=False):
    place: ClaimPath
    holder: str
    key: str | None  # the holder's credential: its next launch does not inherit the claim
    since: int
    until: int
    warned: set[str] = set()


def _within(inner: ClaimPath, outer: ClaimPath) -> bool:
    return inner.tree == outer.tree and f"{inner.path}/".startswith(f"{outer.path.rstrip('/')}/")


def _enclosing(place: ClaimPath) -> Iterator[ClaimPath]:
    path = place.path
    while path:
        yield ClaimPath(tree=place.tree, path=path)
        path = path.rpartition("/")[0]


class ClaimsService(Service):
    def __init__(self, registry: Registry) -> None:
        self.handlers = {WRITE: self.write, TAKE: self.take, RELEASE: self.release, LIST: self.show}
        self._client = registry.client
        self._principals = registry.principals
        self._by_path: dict[ClaimPath, dict[str, _ActiveClaim]] = {}
        self._by_holder: dict[str, dict[ClaimPath, _ActiveClaim]] = {}  # the most recently renewed last
        self._tidied = 0

    async def write(self, caller: str, request: ClaimRequest) -> Claims:
        """Claims the places for an edit, or gives the claims in the way.

        It runs before every edit, so it scans nothing.
        """
        self._check(request)
        while True:
            over = [c for p in request.places for at in _enclosing(p) for c in self._by_path.get(at, {}).values()]
            if not (unwarned := [claim for claim in over if claim.holder != caller and caller not in claim.warned]):
                return self._grant(caller, request)
            if active := await self._still_active(unwarned):
                for claim in active:
                    claim.warned.add(caller)
                return self._listed(active)

    async def take(self, caller: str, request: ClaimRequest) -> Claims:
        self._check(request)
        while others := [claim for claim in self._overlapping(request) if claim.holder != caller]:
            if active := await self._still_active(others):
                return self._listed(active)
        return self._grant(caller, request)

    async def release(self, caller: str, request: ClaimRequest) -> Claims:
        self._check(request)
        own = self._by_holder.get(caller, {}).values()
        ended = [claim for claim in own if not request.places or any(_within(claim.place, p) for p in request.places)]
        for claim in ended:
            self._drop(claim)
        return self._listed([claim for claim in ended if claim.until > now_ms()])

    async def show(self, caller: str, request: ClaimRequest) -> Claims:
        self._check(request)
        everything = not request.places and is_operator(self._principals.get(caller))
        return self._listed(await self._still_active(self._all() if everything else self._overlapping(request)))

    def _check(self, request: ClaimRequest) -> None:
        longest = max((len(text) for place in request.places for text in (place.path, place.tree)), default=0)
        if len(request.places) > limits.CLAIM_PATHS or longest > 2 * limits.PATH_CHARS:
            raise CotalError(f"One call takes at most {limits.CLAIM_PATHS} paths: claim their folder.")
        if not 0 < request.seconds <= limits.CLAIM_SECONDS:
            raise CotalError(f"A claim lasts more than no time and at most {age(limits.CLAIM_SECONDS)}: renew it then.")

    def _all(self) -> list[_ActiveClaim]:
        return [claim for own in self._by_holder.values() for claim in own.values()]

    def _overlapping(self, request: ClaimRequest) -> list[_ActiveClaim]:
        return [c for c in self._all() if any(_within(c.place, p) or _within(p, c.place) for p in request.places)]

    async def _still_active(self, found: list[_ActiveClaim]) -> list[_ActiveClaim]:
        """Gives the claims that have not lapsed, by time or with their holder, and drops the others."""
        keys = {}
        for holder in {claim.holder for claim in found}:
            entry = self._principals.by_id[holder]
            if member(entry, await self._client.directory.presence(holder)).status != "offline":
                keys[holder] = entry.key
        active = [
            claim for claim in dict.fromkeys(found) if claim.until > now_ms() and keys.get(claim.holder) == claim.key
        ]
        for claim in set(found).difference(active):
            self._drop(claim)
        return active

    def _grant(self, caller: str, request: ClaimRequest) -> Claims:
        now, key = now_ms(), self._principals.get(caller).key
        if now - self._tidied > _TIDY_MS:
            self._tidied = now
            for lapsed in [claim for claim in self._all() if claim.until <= now]:
                self._drop(lapsed)
        own = self._by_holder.setdefault(caller, {})
        for place in request.places:
            claim = own.pop(place, None)
            if claim is None or claim.until <= now or claim.key != key:
                claim = _ActiveClaim(place, caller, key, now, now)
            claim.until = max(claim.until, now + int(request.seconds * 1000))
            own[place] = self._by_path.setdefault(place, {})[caller] = claim
        while len(own) > limits.CLAIMS_PER_AGENT:
            self._drop(next(iter(own.values())))
        return Claims()

    def _drop(self, claim: _ActiveClaim) -> None:
        if self._by_holder.get(claim.holder, {}).get(claim.place) is claim:
            del self._by_holder[claim.holder][claim.place], self._by_path[claim.place][claim.holder]
            if not self._by_path[claim.place]:
                del self._by_path[claim.place]

    def _listed(self, found: list[_ActiveClaim]) -> Claims:
        name = self._principals.sender
        rows = (FileClaim(path=c.place.path, holder=name(c.holder).name, since=c.since, until=c.until) for c in found)
        return Claims(claims=tuple(sorted(rows, key=lambda claim: claim.path))[: limits.CLAIMS_PER_AGENT])


SERVICE = ClaimsService
