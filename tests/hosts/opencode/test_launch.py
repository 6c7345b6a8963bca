import json

import pytest

from cotal.hosts.host import LaunchSpec, Program, Resume
from cotal.hosts.opencode.launch import CONFIG, OpenCode, config
from cotal.wire.errors import CotalError

PROGRAM = Program("opencode", (1, 19, 5))


def test_config_in_the_users_variable_is_kept_under_ours(tmp_path):
    theirs = {
        "instructions": ["mine.md"],
        "permission": "ask",
        "mcp": {"search": {"type": "remote"}, "cotal": {"command": ["cotal", "mcp"]}},
    }
    spec = LaunchSpec(host="opencode", cwd=".", folder=str(tmp_path))
    merged = json.loads(config(spec, PROGRAM, ["relay"], {CONFIG: json.dumps(theirs)}))
    assert merged["instructions"] == ["mine.md", str(tmp_path / "persona.md")]
    assert list(merged["permission"].items()) == [("*", "ask"), ("cotal_*", "allow")]
    assert merged["mcp"]["search"] == {"type": "remote"}
    assert merged["mcp"]["cotal"]["command"] == ["relay"]


@pytest.mark.parametrize(
    ("choices", "reason"),
    [
        ({"model": "sonnet"}, "PROVIDER/MODEL"),
        ({"model": "a/{file:secret.txt}"}, "PROVIDER/MODEL"),
        ({"variant": "{env:KEY}"}, "not a variant"),
        ({"resume": Resume("../config")}, "not an OpenCode session"),
        ({"options": {"model": "a/b"}}, "pass --model"),
    ],
)
def test_what_opencode_would_misread_is_refused_before_launch(choices, reason):
    with pytest.raises(CotalError, match=reason):
        OpenCode().check(LaunchSpec(host="opencode", cwd=".", **choices), PROGRAM, {})


def test_variables_that_the_users_config_names_are_inherited(tmp_path):
    (tmp_path / "opencode").mkdir()
    (tmp_path / "opencode/opencode.jsonc").write_bytes(b'\xef\xbb\xbf// caf\xc3\xa9\r\n{"apiKey": "{env:MY_KEY}"}\r\n')
    assert "MY_KEY" in OpenCode().inherited({"XDG_CONFIG_HOME": str(tmp_path)})


def test_an_early_opencode_2_is_refused_with_its_own_install_command():
    with pytest.raises(CotalError, match="npm install -g @opencode/cli"):
        OpenCode().check(LaunchSpec(host="opencode", cwd="."), Program("opencode", (2, 1, 0)), {})
