"""What the broker says about itself, through its system account."""

import json

from tests.rig.space import Space


async def accounts_in_memory(space: Space) -> int:
    """Counts the broker's accounts, deleted ones included, for it never lets go of them."""
    async with space.trusted_link(system=True) as link:
        return len(json.loads((await link.request("$SYS.REQ.SERVER.PING.ACCOUNTZ")).data)["data"]["accounts"])
