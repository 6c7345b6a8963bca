import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.hosts.codex.launch import Codex
from cotal.hosts.codex.protocol import literal
from cotal.hosts.codex.settings import overrides
from cotal.hosts.host import LaunchSpec
from cotal.wire.errors import CotalError

VALUES = st.recursive(
    st.booleans() | st.integers(-1000, 1000) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.text(min_size=1), st.lists(VALUES, max_size=3))
def test_settings_reach_codex_as_they_were_given(model, option):
    arguments = overrides(LaunchSpec(host="codex", cwd=".", model=model, options={"a.b": option}), ["py", "a b"])
    assert set(arguments[::2]) == {"-c"}
    read = tomllib.loads("\n".join(arguments[1::2]))
    assert (read["model"], read["a"]["b"], read["mcp_servers"]["cotal"]["args"]) == (model, option, ["a b"])


@pytest.mark.parametrize(
    ("choice", "why"),
    [
        ({"permission_mode": "plan"}, "use one of read-only"),
        ({"options": {"a": None}}, "empty"),
        ({"options": {"hooks.PreToolUse": []}}, "sets .* itself"),
    ],
)
def test_what_codex_cannot_be_told_is_refused(choice, why):
    with pytest.raises(CotalError, match=why):
        overrides(LaunchSpec(host="codex", cwd=".", **choice))


@given(st.text("$[@]a-( \n"))
def test_peer_text_is_whole_and_no_piece_of_it_holds_a_mention(text):
    pieces = [piece["text"] for piece in literal(text)]
    assert "".join(pieces) == text
    assert not any(re.search(r"\$[a-]|\[@.", piece) for piece in pieces)


def test_the_variables_that_the_persons_settings_name_are_inherited(tmp_path):
    config = '[model_providers.own]\r\nenv_key = "OWN_KEY"\r\n[mcp_servers.é]\r\nenv_vars = ["TOOL_KEY"]\r\n'
    (tmp_path / "config.toml").write_text(config.replace("é", '"é"'), "utf-8-sig")
    assert {"OWN_KEY", "TOOL_KEY"} <= set(Codex().inherited({"CODEX_HOME": str(tmp_path)}))
    (tmp_path / "config.toml").write_text("model = ")
    with pytest.raises(CotalError, match=r"config\.toml cannot be read"):
        Codex().inherited({"CODEX_HOME": str(tmp_path)})
