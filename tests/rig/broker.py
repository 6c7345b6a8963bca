"""What the broker says about itself, through its system account."""

import json

from msgspec.structs import replace

from cotal.broker.authority import Authority
from cotal.mesh.link import Link
from tests.rig.space import Space


async def accounts_in_memory(space: Space) -> int:
    """Deleted ones included, for it never lets go of them."""
    authority = Authority(bytes.fromhex((space.state / "store/secret").read_text()), space.name)
    async with Link(replace(space.login(), credential=authority.trusted_credential(authority.system_account))) as link:
        return len(json.loads((await link.request("$SYS.REQ.SERVER.PING.ACCOUNTZ")).data)["data"]["accounts"])
