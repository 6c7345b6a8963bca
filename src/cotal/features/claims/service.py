"""Keeps file claims. They last minutes and only warn, so they live in memory and end with the daemon."""

from collections.abc import Iterator

from msgspec import Struct

from cotal.features.claims.contract import LIST, RELEASE, TAKE, WRITE, Claim, Claims, Place, Wanted
from cotal.mesh.directory import member
from cotal.mesh.services import Service
from cotal.registry.service import Registry
from cotal.wire import limits
from cotal.wire.authority import is_operator
from cotal.wire.durations import age, now_ms
from cotal.wire.errors import CotalError

_TIDY_MS = 60_000


class _Held(Struct, eq=False):
    place: Place
    holder: str
    key: str | None  # the holder's credential: its next launch does not inherit the claim
    since: int
    until: int
    stopped: set[str] = set()


def _within(inner: Place, outer: Place) -> bool:
    return inner.tree == outer.tree and f"{inner.path}/".startswith(f"{outer.path.rstrip('/')}/")


def _enclosing(place: Place) -> Iterator[Place]:
    path = place.path
    while path:
        yield Place(tree=place.tree, path=path)
        path = path.rpartition("/")[0]


class ClaimsService(Service):
    def __init__(self, registry: Registry) -> None:
        self.handlers = {WRITE: self.write, TAKE: self.take, RELEASE: self.release, LIST: self.show}
        self._client = registry.client
        self._principals = registry.principals
        self._at: dict[Place, dict[str, _Held]] = {}
        self._of: dict[str, dict[Place, _Held]] = {}  # the most recently renewed last
        self._tidied = 0

    async def write(self, caller: str, wanted: Wanted) -> Claims:
        """This runs before every edit, so it looks up the file and its folders, and scans nothing."""
        self._check(wanted)
        while True:
            over = [h for p in wanted.places for at in _enclosing(p) for h in self._at.get(at, {}).values()]
            if not (news := [held for held in over if held.holder != caller and caller not in held.stopped]):
                return self._grant(caller, wanted)
            if standing := await self._standing(news):
                for held in standing:
                    held.stopped.add(caller)
                return self._listed(standing)

    async def take(self, caller: str, wanted: Wanted) -> Claims:
        self._check(wanted)
        while others := [held for held in self._overlapping(wanted) if held.holder != caller]:
            if standing := await self._standing(others):
                return self._listed(standing)
        return self._grant(caller, wanted)

    async def release(self, caller: str, wanted: Wanted) -> Claims:
        self._check(wanted)
        own = self._of.get(caller, {}).values()
        ended = [held for held in own if not wanted.places or any(_within(held.place, p) for p in wanted.places)]
        for held in ended:
            self._drop(held)
        return self._listed([held for held in ended if held.until > now_ms()])

    async def show(self, caller: str, wanted: Wanted) -> Claims:
        self._check(wanted)
        everything = not wanted.places and is_operator(self._principals.get(caller))
        return self._listed(await self._standing(self._all() if everything else self._overlapping(wanted)))

    def _check(self, wanted: Wanted) -> None:
        longest = max((len(text) for place in wanted.places for text in (place.path, place.tree)), default=0)
        if len(wanted.places) > limits.CLAIM_PATHS or longest > 2 * limits.PATH_CHARS:
            raise CotalError(f"One call takes at most {limits.CLAIM_PATHS} paths: claim their folder.")
        if not 0 < wanted.seconds <= limits.CLAIM_SECONDS:
            raise CotalError(f"A claim lasts more than no time and at most {age(limits.CLAIM_SECONDS)}: renew it then.")

    def _all(self) -> list[_Held]:
        return [held for own in self._of.values() for held in own.values()]

    def _overlapping(self, wanted: Wanted) -> list[_Held]:
        return [h for h in self._all() if any(_within(h.place, p) or _within(p, h.place) for p in wanted.places)]

    async def _standing(self, found: list[_Held]) -> list[_Held]:
        """Those that have not lapsed, by time or with their holder. The others are dropped."""
        keys = {}
        for holder in {held.holder for held in found}:
            entry = self._principals.by_id[holder]
            if member(entry, await self._client.directory.presence(holder)).status != "offline":
                keys[holder] = entry.key
        standing = [
            held for held in dict.fromkeys(found) if held.until > now_ms() and keys.get(held.holder) == held.key
        ]
        for held in set(found).difference(standing):
            self._drop(held)
        return standing

    def _grant(self, caller: str, wanted: Wanted) -> Claims:
        now, key = now_ms(), self._principals.get(caller).key
        if now - self._tidied > _TIDY_MS:
            self._tidied = now
            for lapsed in [held for held in self._all() if held.until <= now]:
                self._drop(lapsed)
        own = self._of.setdefault(caller, {})
        for place in wanted.places:
            held = own.pop(place, None)
            if held is None or held.until <= now or held.key != key:
                held = _Held(place, caller, key, now, now)
            held.until = max(held.until, now + int(wanted.seconds * 1000))
            own[place] = self._at.setdefault(place, {})[caller] = held
        while len(own) > limits.CLAIMS_PER_AGENT:
            self._drop(next(iter(own.values())))
        return Claims()

    def _drop(self, held: _Held) -> None:
        if self._of.get(held.holder, {}).get(held.place) is held:
            del self._of[held.holder][held.place], self._at[held.place][held.holder]
            if not self._at[held.place]:
                del self._at[held.place]

    def _listed(self, found: list[_Held]) -> Claims:
        name = self._principals.sender
        rows = (Claim(path=h.place.path, holder=name(h.holder).name, since=h.since, until=h.until) for h in found)
        return Claims(claims=tuple(sorted(rows, key=lambda claim: claim.path))[: limits.CLAIMS_PER_AGENT])


SERVICE = ClaimsService
