"""Reading what a person types, and the diffs that they comment on."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.features.approvals.client import unified_diff
from cotal.views.answers import fields_for, read_answer
from cotal.views.diffs import diff_lines
from cotal.wire.errors import CotalError

JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from(["number", "string", "x"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["type", "enum", "properties", "required"]), inner),
)


@pytest.mark.parametrize(
    ("schema", "texts", "value"),
    [
        (None, ["1.10"], "1.10"),
        (None, ['{"days": 2}', "JSON"], {"days": 2}),
        ("number", ["1500"], 1500),
        ({"days": "number", "why": "string"}, ["2", "007"], {"days": 2, "why": "007"}),
        ({"type": "string", "size": "number"}, ["a", "1"], {"type": "a", "size": 1}),
        ({"type": "object", "properties": {"a": {"type": "boolean"}, "b": {}}}, ["true", ""], {"a": True}),
        (["ship", "hold"], ["hold"], "hold"),
    ],
)
def test_an_answer_is_what_was_typed_in_the_schemas_type(schema, texts, value):
    assert json.dumps(read_answer(schema, texts)) == json.dumps(value)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        *(("number", text) for text in ("1,500", "true", "", "1e999", "9007199254740993", "0.1234567890123456789")),
        *(("record", text) for text in ("{days: 2}", "[]")),
        (["ship", "hold"], "maybe"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused(schema, text):
    with pytest.raises(CotalError):
        read_answer(schema, [text])


@given(JSON)
def test_any_schema_has_a_form(schema):
    assert fields_for(schema)


@given(*[st.lists(st.sampled_from(["a", "b", "", "-- x", "++ y", "@@ -1 +1 @@", "diff --git a b"]), min_size=1)] * 2)
def test_each_line_of_a_diff_has_its_number_in_its_file(old, new):
    diff = unified_diff("f", "\n".join(old) + "\n", "\n".join(new) + "\n")
    for line in diff_lines(f"diff --git a/f b/f\n{diff}\n"):
        assert line.file == "f"
        if line.number:
            assert (old if line.kind == "removed" else new)[line.number - 1] == line.text[1:]
