"""The port that Codex listens on where there are no Unix sockets."""

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from cotal.hosts.codex.addresses import LoopbackAddress
from cotal.hosts.sidecar.processes import Processes
from tests.rig.home import Home
from tests.rig.install import installed


@pytest.mark.hosts
async def test_the_port_serves_only_a_client_that_has_the_token(tmp_path):
    address = LoopbackAddress(log := tmp_path / "host.log")
    with Home("codex") as home:
        scrubbed = ["env", "-i", *(f"{name}={value}" for name, value in home.env.items())]
        async with Processes(log) as processes:
            await processes.server([*scrubbed, str(installed("codex") / "codex"), "app-server", *address.server_flags])
            await (await address.connect()).close()
            with pytest.raises(InvalidStatus, match="401"):
                await connect(address.client_flags[-1], proxy=None)
    assert not set(address.client_variables.values()) & {*address.server_flags, *address.client_flags}
