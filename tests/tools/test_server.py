from unittest.mock import Mock

import pytest

from cotal.mesh.nursery import Nursery
from cotal.tools.catalog import tools_for
from cotal.tools.protocol import ToolListing
from cotal.tools.server import Server
from cotal.wire.errors import CotalError
from cotal.wire.rights import Rights


@pytest.mark.parametrize("error", [CotalError("Refused."), ValueError()])
async def test_a_refusal_to_a_host_that_has_gone_ends_nothing(error):
    write = Mock(side_effect=BrokenPipeError)
    async with Nursery() as nursery:
        session = Mock(nursery=nursery, halts=Mock(side_effect=error))
        server = Server(session, ToolListing(tools_for(Rights())), write)
        server.feed(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "cotal_inbox"}}\n')
        await server.finish(60)
        server.feed(b"not json\n")
    assert write.call_count == 2
