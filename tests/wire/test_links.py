import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.wire.errors import CotalError
from cotal.wire.links import JoinLink, parse_link
from cotal.workspace.variables import link_from


def test_a_link_gives_server_space_token_and_channels():
    assert parse_link(" cotals://s%40cret@[::1]:5000/demo/?channel=a,team.%3E&channel=a\n") == JoinLink(
        servers=("nats://[::1]:5000",), space="demo", tls=True, token="s@cret", channels=("a", "team.>")
    )
    assert parse_link("cotal://box/demo") == JoinLink(servers=("nats://box:4222",), space="demo")


@pytest.mark.parametrize(
    "rest", ["/demo", "box:0/demo", "box:x/demo", "[/demo", "box", "box/a/b", "box/a.b", "box/a?x=1", "box/a?channel="]
)
def test_a_malformed_link_is_refused_without_repeating_its_token(rest):
    with pytest.raises(CotalError) as refusal:
        parse_link(f"cotal://hunter2@{rest}")
    assert "hunter2" not in str(refusal.value)


@given(st.sampled_from(["", "cotal://", "cotals://eyJ.", "cotal://box/"]), st.text(), st.sampled_from(["", "~S@box/a"]))
def test_any_text_is_a_link_or_a_clear_refusal(start, middle, end):
    with contextlib.suppress(CotalError):
        link = parse_link(start + middle + end)
        assert link.space
        assert link.login is None


def test_variables_override_a_link_but_never_remove_its_tls():
    variables = {"COTAL_SPACE": "other", "COTAL_SERVERS": "nats://b:1", "COTAL_TOKEN": "u", "COTAL_SUBSCRIBE": ""}
    link = link_from({"COTAL_LINK": "cotals://t@a/demo?channel=x", "COTAL_TLS": "0", **variables})
    assert link == JoinLink(servers=("nats://b:1",), space="other", token="u", tls=True)
