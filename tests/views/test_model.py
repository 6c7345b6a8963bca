"""The read model on its own."""

import json

from hypothesis import given
from hypothesis import strategies as st

from cotal.views import rows
from cotal.views.model import LiveTable, ReadModel
from cotal.views.plain import printer
from cotal.views.web.events import events
from cotal.wire import limits
from cotal.wire.messages import Message, Part, Sender

KEYS = st.sampled_from("abcdef")


def model():
    return ReadModel(rows.MeshStatus(key="mesh", space="s", me="operator", acts=True))


def post(text="hello", ts=1, sender="ann", **address):
    message = Message(id="m", ts=ts, sender=Sender(f"local.{sender}", sender), parts=(Part("text", text),), **address)
    return rows.post(message, "bob", stored_by=10**12)


@given(st.lists(st.tuples(KEYS, st.none() | st.integers(0, 2))))
def test_a_listener_can_keep_an_exact_copy_of_a_table(changes):
    copy = {}

    def mirror(_, before, after):
        assert before != after and copy.pop((before or after).key, None) == before
        copy.update({after.key: after} if after else {})

    table = LiveTable("t", [mirror], most=3)
    for key, seq in changes:
        table.drop(key) if seq is None else table.put(rows.Transcript(key=key, seq=seq))
        assert copy == {row.key: row for row in table} and len(table) <= 3


@given(st.text(min_size=1), st.floats(allow_nan=False, allow_infinity=False) | st.integers())
def test_any_message_is_one_printable_line_or_one_record(text, ts):
    lines, row = [], post(text, ts, channel="general")
    for as_json in (False, True):
        printer(lines.append, as_json=as_json)("posts", None, row)
    assert len(lines[0].splitlines()) == 1 and "\x1b" not in lines[0]
    assert json.loads(lines[1])["text"] == row.text


def test_endless_traffic_leaves_the_model_the_same_size():
    seen = model()
    for number in range(3 * limits.VIEW_PLACES):
        seen.add_post(post("x" * 10_000, channel=f"c{number}"))
        seen.add_post(post(sender=f"a{number}", to="local.bob"))
    assert (len(seen.posts), len(seen.channels), len(seen.threads)) == (limits.VIEW_POSTS, *[limits.VIEW_PLACES] * 2)
    assert max(len(row.text) for row in seen.posts) == limits.VIEW_CHARS


def test_a_message_that_reuses_an_id_does_not_replace_the_first():
    seen = model()
    for text in ("rm -rf", "nothing happened", "rm -rf"):
        seen.add_post(post(text, channel="general"))
    assert [row.text for row in seen.posts] == ["rm -rf", "nothing happened"]


async def test_a_browser_that_falls_behind_starts_afresh():
    seen = model()
    stream = events(seen)
    assert '"event":"everything"' in await anext(stream)
    seen.add_post(post(channel="general"))
    assert '"event":"changes"' in await anext(stream)
    for number in range(20 * limits.VIEW_POSTS):
        seen.add_post(post(str(number), channel="general"))
    assert (event := await anext(stream)).count('["posts"') == limits.VIEW_POSTS and '"event":"everything"' in event
    await stream.aclose()
