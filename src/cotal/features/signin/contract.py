"""Who may sign in with which rights, and the commands of a sign-in.

Everyone who has the mesh's link shares one credential, and can hear what the others say with it. So that credential
only asks for a `PASS`, which works with the caller's own key alone, and the rest of the sign-in uses that.
"""

from collections.abc import Iterable
from typing import Literal

from cotal.wire.channels import allows, reduced
from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.registry import Enrolled, Redeem
from cotal.wire.rights import Rights

PENDING_SIGN_INS = 32
SIGN_IN_SECONDS = 600  # the longest that a person has to enter a code


class Person(Contract, frozen=True):
    """What the provider says of somebody."""

    issuer: str
    subject: str
    email: str | None = None  # only if the provider has verified it
    groups: tuple[str, ...] = ()


class Grant(Contract, frozen=True):
    name: str
    claim: Literal["sub", "email", "group"]
    value: str
    rights: Rights

    def covers(self, person: Person) -> bool:
        if self.claim == "email":
            return person.email is not None and person.email.lower() == self.value.lower()
        return self.value in (person.groups if self.claim == "group" else (person.subject,))


def granted_rights(grants: Iterable[Grant], person: Person) -> Rights | None:
    """Adds up the grants that cover a person. None means that there is none."""
    if not (given := [grant.rights for grant in grants if grant.covers(person)]):
        return None
    return Rights(
        "guest",
        read=reduced(pattern for rights in given for pattern in rights.read),
        post=reduced(pattern for rights in given for pattern in rights.post),
        capabilities=("spawn",),
        roles=tuple(sorted({role for rights in given for role in rights.roles})),
    )


def within(patterns: tuple[str, ...], bound: tuple[str, ...]) -> tuple[str, ...]:
    """Narrows channel patterns to `bound`. Two patterns that only overlap are both left out."""
    kept = [pattern for pattern in patterns if allows(bound, pattern)]
    return patterns if len(kept) == len(patterns) else reduced([*kept, *(p for p in bound if allows(patterns, p))])


class GrantRow(Contract, frozen=True):
    grant: Grant
    machines: tuple[str, ...]  # those that are signed in under it
    suspended: bool = False  # nobody signs in under it until it is given again


class GrantList(Contract, frozen=True):
    grants: tuple[GrantRow, ...]


class GrantName(Contract, frozen=True):
    name: str


class CutOff(Contract, frozen=True):
    """The machines and agents that a change has disconnected."""

    names: tuple[str, ...]


class SharedCredential(Contract, frozen=True):
    text: str  # in the form of a creds file


class SignInRequest(Contract, frozen=True):
    machine: str  # its host name
    before: str | None = None  # its id from an earlier sign-in, under which its mail waits


class DeviceCode(Contract, frozen=True):
    """What the person is shown."""

    url: str
    code: str


class SignedIn(Contract, frozen=True):
    enrolled: Enrolled
    subject: str


GRANT = Command("registry", "actor-grant", Grant, CutOff, "admin", timeout=50)
REVOKE = Command("registry", "actor-revoke", GrantName, CutOff, "admin", timeout=50)
LIST = Command("registry", "actor-list", Nothing, GrantList, "admin", "read")
LINK = Command("registry", "actor-link", Nothing, SharedCredential, "admin", "read")
PASS = Command("registry", "login-pass", Redeem, Enrolled, "invited")
BEGIN = Command("registry", "login-begin", SignInRequest, DeviceCode, "invited", timeout=50)
FINISH = Command("registry", "login-finish", Nothing, SignedIn, "invited", timeout=SIGN_IN_SECONDS + 60)
LOGOUT = Command("registry", "logout", Nothing, Nothing, "owner", timeout=50)
