"""Other machines. An invitation is a principal that may do one thing: trade itself for a machine's credential."""

import os
import re
from collections.abc import Iterable

from msgspec.structs import replace

from cotal.broker.signing import SigningKeys
from cotal.mesh.nursery import all_of
from cotal.registry.enrolment import Enrolments, check_applicant, check_key
from cotal.registry.principals import Principals
from cotal.wire import limits
from cotal.wire.authority import is_invitation, is_operator, is_owner, is_part_of_mesh, may_revoke
from cotal.wire.directory import Offer, Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import LOCAL, OPERATOR_ID, REGISTRY_ID, name_key, quote
from cotal.wire.registry import Applicant, Enrolled, Invite, Readmit, Redeem, Revoke, Revoked
from cotal.wire.rights import Rights

_ANSWER_GRACE_MS = 10_000  # a used invitation stays connected for long enough to get its answer


class Machines:
    def __init__(self, principals: Principals, enrolments: Enrolments, keys: SigningKeys, *, guests: bool) -> None:
        self._principals = principals
        self._enrolments = enrolments
        self._keys = keys
        self._invites_guests = guests  # on a mesh with sign-in, they come by a grant instead

    async def invite(self, caller_id: str, request: Invite) -> Enrolled:
        offer, mark = request.offer, os.urandom(6).hex()
        check_applicant(Applicant(name=offer.name, rights=offer.rights))
        if not is_owner(offer):
            raise CotalError("An invitation is for the admin or the guest profile.")
        if not 1 <= request.seconds <= limits.INVITATION_SECONDS:
            raise CotalError(f"An invitation lasts from 1s to {limits.INVITATION_SECONDS // 86_400}d.")
        self._check_offered(offer)
        entry = Principal(
            id=f"{LOCAL}.invitation{mark}",
            name=f"invitation-{mark}",
            kind="service",
            rights=Rights("invited"),
            key=check_key(request.public_key),
            held_by=REGISTRY_ID,
            machine=self._principals.get(caller_id).machine,
            invited_by=caller_id,
            enrolled_at=now_ms(),
            expires_at=now_ms() + int(request.seconds * 1000),
            offer=offer,
        )
        await self._principals.save(None, entry)
        return Enrolled(entry=entry, jwt=self._keys.user_jwt(entry))

    def _check_offered(self, offer: Offer) -> None:
        """Refuses an offer that cannot be taken up now."""
        if not (self._invites_guests or is_operator(offer)):
            raise CotalError("People sign in to this mesh: let them in with `cotal actor grant`.", "permission-denied")
        if name_key(offer.name) in self._principals.by_name:
            raise CotalError(
                f"The name {quote(offer.name)} is taken: invite under another, or revoke its holder.", "already-exists"
            )

    async def redeem(self, caller_id: str, request: Redeem) -> Enrolled:
        check_key(request.public_key)
        async with self._enrolments.naming:
            invitation = self._principals.get(caller_id)
            if (offer := invitation.offer) is None:
                used = "This invitation has been used: ask for a new one."
                sign_in = "This link is for signing in: run `cotal login` with it."
                raise CotalError(sign_in if invitation.lasting else used, "unauthenticated")
            self._check_offered(offer)
            spent = replace(invitation, offer=None, expires_at=now_ms() + _ANSWER_GRACE_MS)
            await self._principals.save(invitation, spent)
            mark, stem = os.urandom(4).hex(), re.sub(r"\W", "_", name_key(offer.name)[:24])
            principal = f"{OPERATOR_ID}{mark}" if is_operator(offer) else f"{stem}_{mark}.owner"
            entry = Principal(
                id=principal,
                name=offer.name,
                kind="person",
                rights=offer.rights,
                key=request.public_key,
                lasting=True,
                held_by=REGISTRY_ID,
                machine=principal,
                invited_by=invitation.invited_by,
                enrolled_at=now_ms(),
                expires_at=self._principals.new_expiry(),
            )
            await self._principals.save(None, entry)
        return Enrolled(entry=entry, jwt=self._keys.user_jwt(entry))

    async def revoke(self, caller_id: str, request: Revoke) -> Revoked:
        """Cuts off an agent, or a machine with all that was enrolled through it, and suspends those whom it let in.

        The name is free afterwards. Unread mail is kept under the id, which the same persona gets again.
        """
        caller = self._principals.get(caller_id)
        async with self._enrolments.naming:  # so that nothing is enrolled through a machine while it goes
            revoked = self._to_revoke(request.name)
            for entry in revoked:
                if is_part_of_mesh(entry):
                    raise CotalError(f"{entry.name} is part of the mesh itself: `cotal down` stops that.")
                if not may_revoke(caller, entry):
                    raise CotalError(f"{entry.name} has another owner: ask them or the operator.", "permission-denied")
            await self._enrolments.end_expired()  # or `readmit` would revive those that the sweep has yet to reach
            invited = self._let_in_by(revoked)
            await self._suspend(invited)  # first, so that the revocation can be repeated after a crash
            await all_of(*(self._enrolments.end(entry.id, retire=True) for entry in revoked))
        unspent = [entry for entry in revoked if entry.offer or not is_invitation(entry)]
        return Revoked(
            names=tuple(f"the invitation for {e.offer.name}" if e.offer else e.name for e in unspent),
            suspended=tuple(entry.name for entry in invited if entry.key and not is_invitation(entry)),
        )

    async def readmit(self, caller_id: str, request: Readmit) -> Readmit:
        """Gives suspended principals their keys back, and a machine those of all that was enrolled through it."""
        async with self._enrolments.naming:
            named = [self._principals.named(name) for name in request.names]
            if other := next((entry for entry in named if not entry.suspended_key), None):
                raise CotalError(f"{other.name} is not suspended: `cotal readmit` lists who is.", "failed-precondition")
            ids = {entry.id for entry in named}
            chosen = [e for e in self._principals.by_name.values() if e.suspended_key and ids & {e.id, e.machine}]
            for principal in (entry.id for entry in chosen):
                async with self._principals.lock(principal):
                    if key := (before := self._principals.by_id[principal]).suspended_key:
                        entry = replace(before, key=key, suspended_key=None, expires_at=self._principals.new_expiry())
                        await self._principals.save(before, replace(entry, invited_by=entry.invited_by and caller_id))
        return Readmit(names=tuple(entry.name for entry in chosen))

    async def suspend_all(self) -> None:
        """Suspends every credential but the mesh's own, since a backup cannot say which were revoked after it."""
        await self._suspend([entry for entry in self._principals.by_name.values() if not is_part_of_mesh(entry)])

    async def _suspend(self, entries: Iterable[Principal]) -> None:
        """Takes their keys away, and keeps their names and mail. An unused invitation is withdrawn."""
        for entry in entries:
            async with self._principals.lock(entry.id):
                if (before := self._principals.by_id[entry.id]).key:
                    after = replace(before, key=None, suspended_key=before.key, retired=is_invitation(before))
                    await self._principals.save(before, after)

    def _let_in_by(self, inviters: list[Principal]) -> list[Principal]:
        """Lists the machines that these invited, with all that was enrolled through them or invited from there."""
        found = {entry.id: entry for entry in inviters}
        everyone = self._principals.by_name.values()
        while more := {
            e.id: e for e in everyone if e.id not in found and (e.invited_by in found or e.machine in found)
        }:
            found |= more
        return list(found.values())[len(inviters) :]

    def _to_revoke(self, name: str) -> list[Principal]:
        everyone = list(self._principals.by_name.values())
        if name_key(name) not in self._principals.by_name and (
            invitations := [entry for entry in everyone if entry.offer and name_key(entry.offer.name) == name_key(name)]
        ):
            return invitations
        target = self._principals.get(self._principals.named(name).id)
        return [target, *(entry for entry in everyone if entry.machine == target.id and entry is not target)]
