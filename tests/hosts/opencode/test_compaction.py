import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from cotal.hosts.opencode.protocol import SessionInfo
from cotal.hosts.opencode.v2 import OpenCodeV2
from cotal.wire.errors import CotalError


async def test_a_compaction_ends_when_its_session_is_left():
    http = AsyncMock()
    conversation = OpenCodeV2(Mock(), http)
    http.send.side_effect = lambda *_: conversation.enter(SessionInfo(id="other"))
    with pytest.raises(CotalError, match="another conversation"):
        await asyncio.wait_for(conversation.compact(), 10)
