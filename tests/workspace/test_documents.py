import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.workspace.documents import parse_json
from cotal.workspace.files import read_text
from cotal.workspace.yaml_text import dump_yaml, parse_yaml

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def nested(depth):
    return '{"a": ' * depth + "1" + "}" * depth


@pytest.mark.parametrize("parse", [parse_json, parse_yaml])
def test_nesting_is_allowed_up_to_the_limit_and_no_further(parse):
    assert parse(nested(limits.FILE_DEPTH), "file").data == json.loads(nested(limits.FILE_DEPTH))
    for depth in (limits.FILE_DEPTH + 1, 100_000):
        with pytest.raises(CotalError, match="nested more than 200 deep"):
            parse(nested(depth), "file")


def test_a_file_is_allowed_up_to_the_limit_and_no_further(tmp_path):
    file = tmp_path / "file"
    file.write_text("x" * limits.FILE_BYTES)
    assert len(read_text(file)) == limits.FILE_BYTES
    file.write_text("x" * (limits.FILE_BYTES + 1))
    with pytest.raises(CotalError, match="limit of 1 MiB"):
        read_text(file)


@pytest.mark.parametrize(
    ("step", "steps", "cause"),
    [
        ("[*aN, *aN, *aN, *aN]", 40, "aliases written out"),
        ("{<<: [*aN, *aN, *aN, *aN]}", 40, "aliases written out"),
        ("[*aN]", 300, "nested more than"),
    ],
)
def test_aliases_count_as_what_they_stand_for(step, steps, cause):
    lines = [f"a{n + 1}: &a{n + 1} {step.replace('N', str(n))}" for n in range(steps)]
    with pytest.raises(CotalError, match=cause):
        parse_yaml("\n".join(["a0: &a0 {x: y}", *lines]), "file")


def test_an_alias_cannot_contain_itself():
    with pytest.raises(CotalError, match="nested more than"):
        parse_yaml("a: &a [*a]", "file")


def test_ordinary_aliases_and_merges_work():
    data = parse_yaml("a: &a {model: haiku, role: x}\nb: {<<: *a, role: y}", "file").data
    assert data["b"] == {"model": "haiku", "role": "y"}
    assert parse_yaml("[&a 1, &a 2, *a]", "file").data == [1, 2, 2]


@given(st.dictionaries(st.text(), values, max_size=3))
@example({"\x85": "a\x85b", "<<": "<<", "date": "2024-01-01"})
def test_what_is_written_as_yaml_reads_back_the_same(data):
    assert parse_yaml(dump_yaml(data), "file").data == data
