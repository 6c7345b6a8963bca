"""Runs each sign-in, from a caller's key to a machine's credential.

The registry itself talks to the provider. A token cannot be tied to a machine's key, so none is taken from a caller.
"""

import asyncio
import time

from msgspec import Struct

from cotal.features.signin import contract
from cotal.features.signin.client import DeviceAuthorization, OidcClient, TokenAnswer
from cotal.features.signin.contract import DeviceCode, SharedCredential, SignedIn, SignInRequest
from cotal.features.signin.people import People
from cotal.mesh.services import Service
from cotal.registry.enrolment import check_key
from cotal.registry.service import Registry
from cotal.wire.addresses import IdentityProvider
from cotal.wire.commands import Nothing
from cotal.wire.directory import Principal
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError
from cotal.wire.names import LOCAL, REGISTRY_ID, quote
from cotal.wire.registry import Enrolled, Redeem
from cotal.wire.rights import Rights

_SHARED = Principal(id=f"{LOCAL}.signin", name="cotal-signin", kind="service", rights=Rights("invited"))
_BEGIN_SECONDS = 30  # how long a pass keeps its place unused
_REFUSALS = {
    "access_denied": "The sign-in was declined at the identity provider.",
    "expired_token": "The code expired before it was entered: run `cotal login` again.",
    "invalid_grant": "The code has been used already: run `cotal login` again.",
}


class _PendingSignIn(Struct):
    key: str
    deadline: float
    begun: tuple[SignInRequest, DeviceAuthorization] | None = None


class SignInService(Service):
    def __init__(self, registry: Registry, provider: IdentityProvider) -> None:
        self._registry = registry
        self._oidc = OidcClient(provider)
        self._people = People(registry, provider.issuer, self._oidc)
        self._pending: dict[str, _PendingSignIn] = {}  # by the id of its pass
        self.handlers = {
            contract.LINK: self._link,
            contract.PASS: self._issue_pass,
            contract.BEGIN: self._begin,
            contract.FINISH: self._finish,
            contract.GRANT: self._people.grant,
            contract.REVOKE: self._people.revoke,
            contract.LIST: self._people.list_grants,
            contract.LOGOUT: self._people.log_out,
        }

    async def load(self) -> None:
        await self._registry.install(_SHARED)
        await self._people.load(restored=self._registry.restored)

    async def run(self) -> None:
        await self._people.keep_checking()

    async def _link(self, caller: str, _: Nothing) -> SharedCredential:
        return SharedCredential(text=self._registry.keys.own_credential(_SHARED).text)

    async def _issue_pass(self, caller: str, request: Redeem) -> Enrolled:
        """Gives a caller a principal of its own to sign in with. A fixed set of ids is reused, which bounds them."""
        principals, now = self._registry.principals, time.monotonic()
        ids = (f"{_SHARED.id}{number}" for number in range(contract.PENDING_SIGN_INS))
        free = next((id for id in ids if id not in self._pending or self._pending[id].deadline < now), None)
        if free is None:
            raise CotalError(
                f"{contract.PENDING_SIGN_INS} sign-ins are under way already: try again shortly.", "resource-exhausted"
            )
        self._pending[free] = _PendingSignIn(check_key(request.public_key), now + _BEGIN_SECONDS)
        entry = Principal(
            id=free,
            name=f"cotal-{free.partition('.')[2]}",
            kind="service",
            rights=_SHARED.rights,
            key=request.public_key,
            lasting=True,
            held_by=REGISTRY_ID,
            enrolled_at=now_ms(),
            expires_at=now_ms() + int(contract.FINISH.timeout * 1000),
        )
        async with principals.lock(free):
            await principals.save(principals.by_id.get(free), entry)
        return Enrolled(entry=entry, jwt=self._registry.keys.user_jwt(entry))

    def _pending_for(self, caller: str) -> _PendingSignIn:
        pending = self._pending.get(caller)
        if pending is None or pending.deadline < time.monotonic():
            raise CotalError("No sign-in of this caller's is under way: run `cotal login`.", "permission-denied")
        return pending

    async def _begin(self, caller: str, request: SignInRequest) -> DeviceCode:
        pending = self._pending_for(caller)
        device = await asyncio.to_thread(self._oidc.begin)
        pending.begun = request, device
        pending.deadline = time.monotonic() + min(device.expires_in, contract.SIGN_IN_SECONDS)
        return DeviceCode(url=device.url, code=device.user_code)

    async def _finish(self, caller: str, _: Nothing) -> SignedIn:
        pending = self._pending_for(caller)
        if (begun := pending.begun) is None:
            raise CotalError(_REFUSALS["invalid_grant"], "unauthenticated")
        (request, device), pending.begun = begun, None
        try:
            tokens = await self._await_approval(caller, pending, device)
            person = await asyncio.to_thread(self._oidc.identify, tokens)
            entry = await self._people.admit(person, tokens.refresh_token, request, pending.key)
        finally:
            pending.deadline = min(pending.deadline, time.monotonic() + 2)  # its caller has yet to get this answer
        enrolled = Enrolled(entry=entry, jwt=self._registry.keys.user_jwt(entry))
        return SignedIn(enrolled=enrolled, subject=person.subject)

    async def _await_approval(self, caller: str, pending: _PendingSignIn, device: DeviceAuthorization) -> TokenAnswer:
        """Polls the provider, which is the only way that the device flow has."""
        interval = max(device.interval, 0.2)
        account = self._registry.keys.account_of(self._registry.principals.get(caller))
        while True:
            await asyncio.sleep(interval)
            if pending.deadline < time.monotonic():
                raise CotalError(_REFUSALS["expired_token"], "expired")
            if account not in await self._registry.accounts.connected():
                raise CotalError("The caller has gone, so its code is void.", "cancelled")
            answer = await asyncio.to_thread(self._oidc.poll, device.device_code)
            if answer.error is None:
                return answer
            if answer.error == "slow_down":
                interval += 5
            elif answer.error != "authorization_pending":
                cause = f"The identity provider refused the sign-in ({quote(answer.error)})."
                raise CotalError(_REFUSALS.get(answer.error, cause), "unauthenticated")
