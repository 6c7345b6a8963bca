from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.wire.channels import allows, check_channel, check_pattern, covers, reduced
from cotal.wire.errors import CotalError

patterns = st.builds(
    lambda leading, last: ".".join([*leading, last]),
    st.lists(st.sampled_from("ab*"), max_size=2),
    st.sampled_from("ab*>"),
)
CHANNELS = [".".join(parts) for length in range(1, 5) for parts in product("abc", repeat=length)]


@pytest.mark.parametrize(
    ("pattern", "channel", "matches"),
    [("ops.>", "ops", False), ("ops.>", "ops.a.b", True), ("ops.*", "ops.a.b", False), ("*.a", "ops.a", True)],
)
def test_wildcards(pattern, channel, matches):
    assert covers(pattern, channel) is matches


@given(patterns, patterns)
def test_covering_means_matching_every_channel_of_the_other(wide, narrow):
    assert covers(wide, narrow) == all(covers(wide, channel) for channel in CHANNELS if covers(narrow, channel))


@given(st.lists(patterns, max_size=6))
def test_reducing_keeps_the_meaning_and_leaves_no_covered_pattern(acl):
    short = reduced(acl)
    assert [allows(short, channel) for channel in CHANNELS] == [allows(acl, channel) for channel in CHANNELS]
    assert not any(covers(a, b) for a in short for b in short if a != b)


@pytest.mark.parametrize("bad", ["", "a..b", "a.>.b", "a b", "a*", "#a", "é", "a\n", "x" * 257])
def test_malformed_patterns_are_refused(bad):
    with pytest.raises(CotalError, match="not a valid channel"):
        check_pattern(bad)


def test_a_pattern_is_not_a_channel():
    with pytest.raises(CotalError, match="is a pattern"):
        check_channel("team.>")
