"""What the connector answers to `relay.js`."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from cotal.hosts.claude import relay
from cotal.wire.errors import CotalError


def request(event: str) -> asyncio.StreamReader:
    body = json.dumps({"event": event, "totals": {"startedAt": 0, "context": {"window": 1}}}).encode()
    reader = asyncio.StreamReader()
    reader.feed_data(b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    return reader


@pytest.mark.parametrize("order", [{}, {"order": "submit", "text": "mail"}])
@pytest.mark.parametrize("healthy", [False, True])
async def test_only_a_connector_that_has_run_for_a_while_resets_the_back_off(monkeypatch, healthy, order):
    monkeypatch.setattr(relay, "_RENEW_SECONDS", 0)
    if healthy:
        monkeypatch.setattr(relay, "_HEALTHY_SECONDS", -1)
    reader, writer = request("listening"), Mock(asyncio.StreamWriter)
    connector = relay.ClaudeRelay(lambda _: order and connector.submit(order["text"]), pytest.fail)
    await connector.accept(reader, writer)
    (response,) = writer.write.call_args_list[0].args
    assert json.loads(response.partition(b"\r\n\r\n")[2]) == order | {"healthy": healthy}


async def test_a_compaction_whose_report_is_lost_ends_when_the_module_listens_again():
    listening = asyncio.Event()
    connector = relay.ClaudeRelay(lambda _: listening.set(), pytest.fail)
    first, second, writer = request("listening"), request("listening"), Mock(asyncio.StreamWriter)
    writer.close.side_effect = first.feed_eof
    second.feed_eof()

    async def module():
        await connector.accept(first, writer)
        await connector.accept(second, Mock(asyncio.StreamWriter))

    serving = asyncio.create_task(module())
    await listening.wait()
    with pytest.raises(CotalError, match="whether it compacted"):
        await asyncio.wait_for(connector.compact(), 10)
    await serving
