"""The registry's commands for letting another machine in, and for cutting one off."""

from cotal.wire.commands import Command, Contract
from cotal.wire.directory import Offer
from cotal.wire.registry import Enrolled


class Invite(Contract, frozen=True):
    offer: Offer
    public_key: str
    seconds: float


class Redeem(Contract, frozen=True):
    public_key: str


class Revoke(Contract, frozen=True):
    name: str  # or id


class Revoked(Contract, frozen=True):
    names: tuple[str, ...]


INVITE = Command("registry", "invite", Invite, Enrolled, "admin")
REDEEM = Command("registry", "redeem", Redeem, Enrolled, "invited")
REVOKE = Command("registry", "revoke", Revoke, Revoked, "owner", timeout=120)
