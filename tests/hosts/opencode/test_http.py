from hypothesis import given
from hypothesis import strategies as st

from cotal.hosts.opencode.http import event_data

EVENTS = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n")).map(lambda t: f'"{t}"'.encode()))


@given(EVENTS, st.sampled_from([b"\n", b"\r\n"]), st.integers(1, 40))
async def test_events_come_out_whole_however_the_stream_is_cut(events, newline, size):
    stream = b"".join(b": heartbeat" + newline + b"data: " + event + 2 * newline for event in events)

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    assert [data async for data in event_data(chunks())] == events
