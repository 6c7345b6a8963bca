"""What the broker says about itself, through its system account."""

import json

from msgspec.structs import replace

from cotal.broker.signing import SigningKeys
from cotal.mesh.link import Link
from tests.rig.space import Space


async def accounts_in_memory(space: Space) -> int:
    """Counts the broker's accounts, deleted ones included, for it never lets go of them."""
    keys = SigningKeys(bytes.fromhex((space.state / "store/secret").read_text()), space.name)
    async with Link(replace(space.login(), credential=keys.trusted_credential(keys.system_account))) as link:
        return len(json.loads((await link.request("$SYS.REQ.SERVER.PING.ACCOUNTZ")).data)["data"]["accounts"])
