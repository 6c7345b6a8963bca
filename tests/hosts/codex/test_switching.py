"""What happens when the person opens another thread, with a stand-in for the app server."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from cotal.hosts.codex.conversation import CodexConversation
from cotal.hosts.codex.protocol import Thread, ThreadReply, ThreadStatus
from cotal.wire.errors import CotalError


@pytest.fixture
def call():
    return AsyncMock(return_value=ThreadReply(Thread("other", ThreadStatus("active"))))


@pytest.fixture
def conversation(call):
    sidecar = Mock()
    sidecar.session.card.write = AsyncMock(return_value="")
    return CodexConversation(sidecar, Mock(call=call))


async def test_a_turn_that_began_before_its_thread_was_followed_can_be_interrupted(conversation, call):
    await conversation._switch("other")
    await conversation.interrupt()
    assert call.call_args.args[:2] == ("turn/interrupt", {"threadId": "other", "turnId": ""})


async def test_a_compaction_ends_when_its_thread_is_left(conversation):
    with pytest.raises(CotalError, match="another conversation"):
        await asyncio.wait_for(asyncio.gather(conversation._compact(), conversation._switch("other")), 10)
