import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.wire.mentions import find_mentions

KNOWN = ["ann", "bob", "bob-2", "Zoë", "c++"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("@bob's turn", ["bob"]),
        ("(@bob) and **@ANN**.", ["bob", "ann"]),
        ("@ann,@bob", ["ann", "bob"]),
        ("@bob-2, @zoë and @c++", ["bob-2", "Zoë", "c++"]),
        ("请@bob看看", ["bob"]),
        ("`@bob` and\n```py\n@ann\n```\n@c++", ["c++"]),
        ("~~~\n@ann, in a block that never ends", []),
        ("me@bob.example, example.invalid/@ann and @bob/package", []),
    ],
)
def test_a_name_is_found_in_prose_and_not_in_code_or_addresses(text, names):
    assert find_mentions(text, KNOWN) == (tuple(names), ())


def test_a_typo_gets_a_warning():
    found = find_mentions("@bobb, hello", KNOWN)
    assert not found.names and "@bobb is nobody's name" in found.warnings[0] and "mean bob" in found.warnings[0]


@given(st.text("@`~\n abno,"))
def test_only_known_names_are_ever_found(text):
    assert set(find_mentions(text, KNOWN).names) <= set(KNOWN)
