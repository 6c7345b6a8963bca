"""Decides who joins under which name, id and rights, and who leaves."""

import asyncio
import contextlib
import itertools
import os

from msgspec.structs import replace

from cotal.broker.signing import SigningKeys
from cotal.mesh.client import Client
from cotal.registry.membership import Membership
from cotal.registry.principals import Principals
from cotal.registry.watch import ConnectionWatch
from cotal.wire import limits
from cotal.wire.authority import (
    belongs_to_guest,
    hosts_runs,
    is_agent,
    is_invitation,
    is_owner,
    may_enrol_for,
    may_give_role,
    may_start_or_stop,
    permissions_bound,
)
from cotal.wire.channels import check_channel, check_pattern, reduced
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.keys import is_user_key
from cotal.wire.names import (
    OPERATOR_ID,
    check_name,
    check_role,
    check_token,
    check_user_endpoint,
    digest,
    name_key,
    quote,
)
from cotal.wire.registry import Applicant, ChannelRights, Enrolled, Enrolment, Release
from cotal.wire.rights import Rights
from cotal.wire.runs import is_run

LAUNCH_SECONDS = 60  # how long a name is kept for an agent that has enrolled and not yet joined


def _new_id(owner: str, name: str, applicant: Applicant, *, lasting: bool) -> str:
    """Makes an id. A lasting one follows from who the agent is, so that its mail finds it; others are random."""
    key = name_key(name)
    who = (key, applicant.persona, applicant.author, applicant.rights.profile)
    mark = digest(repr(who), 10) if lasting else os.urandom(5).hex()
    return f"{owner}.{key[:24].replace('-', '_')}_{mark}"


class Enrolments:
    def __init__(
        self,
        client: Client,
        principals: Principals,
        membership: Membership,
        watch: ConnectionWatch,
        keys: SigningKeys,
        *,
        open_mesh: bool,
        signs_in: bool,
    ) -> None:
        self._client = client
        self._principals = principals
        self._membership = membership
        self._watch = watch
        self._keys = keys
        self._open = open_mesh
        self._signs_in = signs_in
        self.naming = asyncio.Lock()

    async def enrol(self, caller_id: str, request: Enrolment) -> Enrolled:
        applicant, caller = request.applicant, self._principals.get(caller_id)
        check_applicant(applicant)
        check_key(request.public_key)
        if applicant.kind == "run" and not hosts_runs(caller):
            raise CotalError(
                "Only the mesh's own manager enrols runs: start one with `cotal run`.", "permission-denied"
            )
        parent = self._parent(caller, applicant)
        rights = self._rights(caller, applicant)
        if self._signs_in and not applicant.resume and not may_give_role(parent, applicant.role):
            raise CotalError(
                f"{parent.name} cannot give that role: add role:{applicant.role} to the capabilities of its persona.",
                "permission-denied",
            )
        for pattern in applicant.subscribe:
            if not rights.may_read(pattern):
                raise CotalError(f"{pattern} is outside what {applicant.name} may read: add it to allowSubscribe.")
        async with contextlib.AsyncExitStack() as locks:
            async with self.naming:
                # It may have been revoked or narrowed while it waited.
                rights = self._rights(self._principals.get(caller_id), applicant)
                if repeated := await self._enrolled_under(caller, request.public_key):
                    return Enrolled(entry=repeated, jwt=self._keys.user_jwt(repeated))
                name, principal, lasting = await self._identity(caller, parent, applicant)
                self._check_quota(caller, name)
                await locks.enter_async_context(self._principals.lock(principal))
                # One that is to be resumed may have left for good while this waited.
                before = self._principals.get(principal) if applicant.resume else self._principals.by_id.get(principal)
                spare = None if before or lasting else self._principals.spare_account(caller.owner, applicant.role)
                entry = Principal(
                    id=principal,
                    account=before.account if before else spare,
                    name=name,
                    kind=applicant.kind,
                    role=applicant.role,
                    description=applicant.description,
                    tags=applicant.tags,
                    persona=applicant.persona,
                    parent=parent.id,
                    depth=parent.depth + 1,
                    rights=rights,
                    permissions=permissions_bound(parent) if applicant.kind == "run" else applicant.permissions,
                    key=request.public_key,
                    lasting=lasting,
                    held_by=caller.id if applicant.hold else None,
                    enrolled_at=now_ms(),
                    # A spawn that was under way as its parent was paused must not start unpaused.
                    paused_at=(before if before and applicant.resume else parent).paused_at,
                    expires_at=self._principals.new_expiry(),
                    machine=caller.machine,
                )
                self._principals.note(entry)
            try:
                wanted = before.channels if before and applicant.resume else applicant.subscribe
                entry = await self._membership.subscribed(entry, before, wanted)
                await self._principals.save(before, entry)
            except BaseException:
                self._principals.note(replace(entry, retired=True) if before is None else before)
                raise
        await self._membership.hand_over_transcript(before, entry)
        return Enrolled(entry=entry, jwt=self._keys.user_jwt(entry))

    async def _enrolled_under(self, caller: Principal, key: str) -> Principal | None:
        """Finds what an earlier try of the same enrolment has made, once that try has ended."""
        for entry in self._principals.by_name.values():
            if entry.key == key and entry.held_by == caller.id:
                async with self._principals.lock(entry.id):
                    entry = self._principals.by_id[entry.id]
                    return entry if entry.key == key and not entry.retired else None
        return None

    def _check_quota(self, caller: Principal, name: str) -> None:
        taken = self._principals.by_name
        if not belongs_to_guest(caller) or name_key(name) in taken:
            return
        if (
            sum(entry.owner == caller.owner and bool(entry.parent) for entry in taken.values())
            >= limits.NAMES_PER_GUEST
        ):
            raise CotalError(
                f"A guest's agents may hold {limits.NAMES_PER_GUEST} names, running or not: "
                "reuse one, or free one with `cotal revoke NAME`.",
                "resource-exhausted",
            )

    def _parent(self, caller: Principal, applicant: Applicant) -> Principal:
        if applicant.parent is None:
            return caller if belongs_to_guest(caller) else self._principals.get(OPERATOR_ID)
        parent = self._principals.by_id.get(applicant.parent)
        if parent is None or not may_enrol_for(caller, parent):
            raise CotalError(
                f"This credential cannot enrol an agent for {quote(applicant.parent)}.", "permission-denied"
            )
        return parent

    def _rights(self, caller: Principal, applicant: Applicant) -> Rights:
        """Decides an applicant's rights. The operator's launchers may grant anything, and a guest's what it has."""
        if belongs_to_guest(caller):
            return _guest_rights(self._principals.get(caller.machine or caller.id).rights, applicant)
        asked = applicant.rights
        if not is_agent(applicant) and (excess := asked.beyond(caller.rights)):
            raise CotalError(
                f"This credential cannot grant {', '.join(excess)}: ask the operator.", "permission-denied"
            )
        if self._open and is_agent(applicant):
            return replace(asked, read=reduced((">", *asked.read)), post=(">",), capabilities=("spawn", "run"))
        return asked

    async def _identity(self, caller: Principal, parent: Principal, applicant: Applicant) -> tuple[str, str, bool]:
        if applicant.resume:
            earlier = self._launched_by(caller, applicant.resume)
            if not applicant.replace and await self._watch.is_connected(earlier):
                raise CotalError(f"{earlier.name} is still running: stop it first.", "conflict")
            return earlier.name, earlier.id, earlier.lasting
        for number in itertools.count(1):
            name = applicant.name if number == 1 else f"{applicant.name[: limits.NAME_CHARS - 8]}_{number}"
            lasting = applicant.lasting and number == 1
            principal = _new_id(caller.owner, name, applicant, lasting=lasting)
            holder = self._principals.by_name.get(name_key(name))
            if holder is None or (holder.id == principal and applicant.replace):
                break
            # Only the operator's own choice of name may displace an absent agent whose mail is waiting under it.
            may_displace = holder.owner == caller.owner and (not holder.lasting or (lasting and is_owner(parent)))
            if (holder.id == principal or may_displace) and not await self._in_use(holder):
                if holder.id != principal:
                    await self.end(holder.id, retire=True)
                break
            if applicant.exact_name:
                raise CotalError(
                    f"The name {quote(name)} is taken: choose another, or stop its holder.", "already-exists"
                )
        return name, principal, lasting

    async def _in_use(self, holder: Principal) -> bool:
        if holder.held_by or holder.key is None:
            return holder.held_by is not None
        if not holder.has_mailbox or await self._watch.is_connected(holder):
            return True
        presence = await self._client.directory.presence(holder.id)
        joined = presence is not None and presence.ts >= holder.enrolled_at
        return not joined and now_ms() - holder.enrolled_at < LAUNCH_SECONDS * 1000

    def _launched_by(self, caller: Principal, principal: str) -> Principal:
        entry = self._principals.get(principal)
        if not may_start_or_stop(caller, entry):
            raise CotalError(f"{entry.name} is not this credential's to start or stop.", "permission-denied")
        return entry

    async def release(self, caller_id: str, request: Release) -> None:
        """Revokes a principal's credential. Releasing twice is harmless."""
        known = self._principals.by_id.get(request.id)
        if known is None or known.retired or (request.key and known.key not in (request.key, None)):
            return
        entry = self._launched_by(self._principals.get(caller_id), request.id)
        await self.end(entry.id, retire=not (entry.lasting or request.resumable), hold=request.resumable)

    async def set_channel_rights(self, caller_id: str, request: ChannelRights) -> None:
        def changed(patterns: tuple[str, ...], given: bool | None) -> tuple[str, ...]:
            others = tuple(pattern for pattern in patterns if pattern != channel)
            return patterns if given is None else (*others, channel) if given else others

        caller, channel = self._principals.get(caller_id), check_channel(request.channel)
        async with self._principals.lock(request.id):
            before = self._principals.get(request.id)
            run = self._principals.by_id.get(before.parent or "")
            if not (run and run.kind == "run" and hosts_runs(caller)):
                raise CotalError(f"{before.name} is not an agent of one of your runs.", "permission-denied")
            read, post = changed(before.rights.read, request.read), changed(before.rights.post, request.post)
            await self._principals.set_rights(before, replace(before.rights, read=read, post=post))

    async def end_expired(self) -> None:
        for principal in list(self._principals.by_name.values()):
            entry = self._principals.by_id[principal.id]
            if entry.key and entry.expires_at and entry.expires_at < now_ms():
                retire = is_invitation(entry) or not (entry.lasting or entry.held_by)
                await self.end(entry.id, retire=retire, hold=True)

    async def end(self, principal: str, *, retire: bool, hold: bool = False) -> None:
        async with self._principals.lock(principal):
            if (before := self._principals.by_id[principal]).retired:  # its account may be another's by now
                return
            held_by = before.held_by if hold else None
            entry = replace(before, key=None, suspended_key=None, retired=retire, held_by=held_by)
            await self._principals.save(before, entry)
            if not retire:
                await self._watch.mark_offline(entry)


def check_applicant(applicant: Applicant) -> None:
    check_name(applicant.name)
    rights = applicant.rights
    for role in (*rights.roles, *([] if applicant.role is None else [applicant.role])):
        check_role(role)
    for patterns in (rights.read, rights.post, applicant.subscribe):
        if len(patterns) > limits.CHANNEL_PATTERNS:
            raise CotalError(f"The limit is {limits.CHANNEL_PATTERNS} channels: cover them with a pattern.")
        for pattern in patterns:
            check_pattern(pattern)
    for endpoint in (*rights.serves, *(grant.endpoint for grant in rights.endpoints)):
        check_user_endpoint(endpoint)
    for grant in rights.endpoints:
        for token in (*grant.commands, grant.instance_id or "any"):
            check_token(token, "command or instance")
    if is_run(applicant.name) != (applicant.kind == "run"):
        raise CotalError("A name of the form run-<32 hex digits> is for a workflow run alone: choose another.")
    if applicant.kind not in ("agent", "endpoint", "person", "run"):
        raise CotalError(f"{quote(applicant.kind)} is not a kind of peer: use agent or endpoint.")


def check_key(key: str) -> str:
    if not is_user_key(key):
        raise CotalError("The public key is not a NATS user key.")
    return key


def _guest_rights(bound: Rights, applicant: Applicant) -> Rights:
    """Fits an agent's rights to its guest's invitation. `>` means all that the guest has, and none may start runs."""
    asked = applicant.rights
    fitted = replace(
        asked,
        read=bound.read if asked.read == (">",) else asked.read,
        post=bound.post if asked.post == (">",) else asked.post,
        capabilities=("spawn",) if asked.capabilities else (),
    )
    role = [f"the role {applicant.role}"] if applicant.role not in (None, *bound.roles) else []
    if excess := [*fitted.beyond(bound), *role]:
        raise CotalError(
            f"This machine's invitation does not cover {', '.join(excess[:10])}: ask the operator for a wider one.",
            "permission-denied",
        )
    return fitted
