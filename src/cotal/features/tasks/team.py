"""What the board knows of the peers: who they are, and how they are doing. It does no I/O."""

from collections.abc import Mapping

from cotal.wire.authority import is_owner
from cotal.wire.directory import Member, Principal
from cotal.wire.health import Health, health, role_health
from cotal.wire.policy import Policy
from cotal.wire.presence import Presence


class TeamState:
    """The peers at one moment. Whoever drives the board keeps the time, `presences` and `policy` up to date."""

    def __init__(self, by_id: Mapping[str, Principal], by_name: Mapping[str, Principal]) -> None:
        self.by_id = by_id
        self.by_name = by_name
        self.presences: dict[str, Presence | None] = {}
        self.policy = Policy()
        self.now = 0
        self._healths: dict[str, Health] = {}

    def set_time(self, now: int) -> None:
        """Moves the clock. Call it after any change to the peers, too."""
        self.now = now
        self._healths.clear()

    def name(self, target: str) -> str:
        return self.by_id[target].name if target in self.by_id else target

    def has_left(self, peer: str) -> bool:
        return peer not in self.by_id or self.by_id[peer].retired

    def gets_mail(self, peer: str) -> bool:
        return not self.has_left(peer) and self.by_id[peer].has_mailbox

    def is_person(self, peer: str) -> bool:
        """Returns whether it reads its mail only now and then, so that being offline means nothing."""
        return peer in self.by_id and is_owner(self.by_id[peer])

    def addresses(self, peer: str) -> tuple[str, ...]:
        """Returns the targets whose requests can reach a peer."""
        role = self.by_id[peer].role if peer in self.by_id else None
        return (peer, f"@{role}") if role else (peer,)

    def members(self, target: str) -> list[Member]:
        """Returns the peer with this id, or the holders of this @role."""
        if target.startswith("@"):
            found = [peer for peer in self.by_name.values() if peer.role == target[1:] and peer.has_mailbox]
        else:
            found = [] if self.has_left(target) else [self.by_id[target]]
        return [Member.at(self.now, peer, self.presences.get(peer.id)) for peer in found]

    def health(self, target: str) -> Health:
        if target not in self._healths:
            self._healths[target] = self._health(target)
        return self._healths[target]

    def _health(self, target: str) -> Health:
        members = self.members(target)
        if target.startswith("@"):
            return role_health(members)
        return health(members[0]) if members else Health("offline", None, "left the mesh for good")

    def idle_since(self, peer: str) -> int | None:
        """Returns since when a peer has been out of a turn, or None if it is in one."""
        presence = self.presences.get(peer)
        if presence is None:
            return 0
        return (presence.status_since or 0) if presence.status_at(self.now) in ("idle", "offline") else None

    def reports_turns(self, peer: str) -> bool:
        presence = self.presences.get(peer)
        return presence is not None and presence.wakeable and presence.active_at is not None

    def can_be_woken(self, target: str) -> bool:
        return any(row.presence and row.presence.wakeable and row.status != "offline" for row in self.members(target))
