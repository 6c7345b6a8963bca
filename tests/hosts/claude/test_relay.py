"""What the connector answers to `relay.js`."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from cotal.hosts.claude import relay


@pytest.mark.parametrize("order", [{}, {"order": "submit", "text": "mail"}])
@pytest.mark.parametrize("healthy", [False, True])
async def test_only_a_connector_that_has_run_for_a_while_resets_the_back_off(monkeypatch, healthy, order):
    monkeypatch.setattr(relay, "_RENEW_SECONDS", 0)
    if healthy:
        monkeypatch.setattr(relay, "_HEALTHY_SECONDS", -1)
    event = b'{"event": "listening", "totals": {"startedAt": 0, "context": {"window": 1}}}'
    reader, writer = asyncio.StreamReader(), Mock(asyncio.StreamWriter)
    reader.feed_data(b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(event), event))
    connector = relay.ClaudeRelay(lambda _: order and connector.submit(order["text"]), pytest.fail)
    await connector.accept(reader, writer)
    (response,) = writer.write.call_args_list[0].args
    assert json.loads(response.partition(b"\r\n\r\n")[2]) == order | {"healthy": healthy}
