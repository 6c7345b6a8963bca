import asyncio
from unittest.mock import AsyncMock, Mock

from cotal.registry.enrolment import Enrolments
from cotal.registry.machines import Machines
from cotal.registry.principals import Principals
from cotal.wire.directory import Principal
from cotal.wire.names import OPERATOR_ID
from cotal.wire.registry import Revoke
from cotal.wire.rights import Rights


class InMemory(Principals):
    def __init__(self):
        self.by_id, self.by_name, self._locks = {}, {}, [asyncio.Lock()]

    async def save(self, before, entry):
        self.note(entry)


async def test_a_revocation_does_not_make_an_expired_credential_fit_for_readmission():
    principals = InMemory()
    for name, more in {
        "": {},
        "laptop": {},
        "current": {"invited_by": f"{OPERATOR_ID}laptop"},
        "expired": {"invited_by": f"{OPERATOR_ID}laptop", "expires_at": 1},
    }.items():
        terms = {"kind": "person", "rights": Rights("admin"), "key": "KEY", "lasting": True, "enrolled_at": 0}
        id = OPERATOR_ID + name
        principals.note(Principal(id=id, machine=id if name else None, name=name or "operator", **terms, **more))
    enrolments = Enrolments(Mock(), principals, Mock(), AsyncMock(), Mock(), open_mesh=False, signs_in=False)
    revoked = await Machines(principals, enrolments, Mock(), guests=True).revoke(OPERATOR_ID, Revoke(name="laptop"))
    expired = principals.named("expired")
    assert revoked.suspended == ("current",) and expired.key is expired.suspended_key is None
