from types import SimpleNamespace

import pytest

from cotal.hosts import catalog
from cotal.hosts.host import Host, Launch, LaunchSpec, Resume
from cotal.wire.errors import CotalError


class Third(Host):
    name = title = command = "third"
    install = "make third"

    def launch(self, spec, program, environ):
        return Launch((program.path,))


@pytest.fixture(autouse=True)
def third_party_host(monkeypatch):
    hosts = catalog._registered() | {"third": SimpleNamespace(load=lambda: Third)}
    monkeypatch.setattr(catalog, "_registered", lambda: hosts)


def stand_in(folder, command, body):
    (folder / command).write_text(f"#!/bin/sh\n{body}\n")
    (folder / command).chmod(0o755)
    return {"PATH": str(folder), "HOME": str(folder)}


def test_the_first_wish_decides_and_claude_is_the_default():
    assert catalog.choose(None, "third", "claude").name == "third"
    assert catalog.choose(None, "", None).name == "claude"


@pytest.mark.parametrize(("name", "words"), [("nothing", "--agent with one of.*jcode"), ("cluade", "mean claude")])
def test_an_unknown_host_is_refused_with_the_way_out(name, words):
    with pytest.raises(CotalError, match=words):
        catalog.load(name)


def test_the_first_installed_host_is_found(tmp_path):
    with pytest.raises(CotalError, match="npm install -g @anthropic-ai/claude-code"):
        catalog.first_installed({"PATH": str(tmp_path)})
    assert catalog.first_installed(stand_in(tmp_path, "third", "")).name == "third"
    assert catalog.first_installed(stand_in(tmp_path, "claude", "")).name == "claude"


@pytest.mark.parametrize(
    ("command", "body", "words"),
    [
        ("other", "", "not installed.*npm install"),
        ("claude", "echo 2.1.9", r"2\.1\.9 is too old.*npm install"),
        ("claude", "echo 'cannot load 9.9.9' >&2; exit 1", "gave no version.*cannot load"),
    ],
)
def test_a_missing_old_or_broken_host_is_refused(tmp_path, command, body, words):
    with pytest.raises(CotalError, match=words):
        catalog.preflight(LaunchSpec(host="claude", cwd=str(tmp_path)), stand_in(tmp_path, command, body))


def test_a_pinned_program_is_used_or_refused(tmp_path):
    environ = stand_in(tmp_path, "mine", "echo 3.0.0")
    spec = LaunchSpec(host="claude", cwd=str(tmp_path))
    assert catalog.preflight(spec, environ | {"COTAL_CLAUDE_BIN": str(tmp_path / "mine")}).version == (3, 0, 0)
    with pytest.raises(CotalError, match="COTAL_CLAUDE_BIN"):
        catalog.preflight(spec, environ | {"COTAL_CLAUDE_BIN": str(tmp_path)})


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cwd": "/no/such/folder"}, "no folder"),
        ({"options": {"--verbose": True}}, "not a launch option"),
        ({"options": {"bare": True}}, "cut the agent off"),
        ({"options": {"add-dir": {"a": 1}}}, "must be text"),
        ({"variant": "hihg"}, "no effort.*use one of low"),
        ({"resume": Resume("../x")}, "not a Claude Code session id"),
        ({"resume": Resume("5e9b8746-bbd9-444f-b2e7-fcbd5acb377c")}, "has no session"),
        ({"mcp_servers": {"cotal": {"command": "x"}}}, "taken by the mesh"),
        ({"host": "third", "permission_mode": "plan"}, "no permission modes"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(tmp_path, fields, words):
    spec = LaunchSpec(**{"host": "claude", "cwd": str(tmp_path), **fields})
    with pytest.raises(CotalError, match=words):
        catalog.preflight(spec, stand_in(tmp_path, "claude", "echo 2.1.358"))


def test_a_dialog_is_recognised_however_the_screen_wraps_it():
    claude = catalog.load("claude")
    assert "trust this folder" in claude.asking("❯ No, exit\n  Yes, I tru\nst this   folder")
    assert claude.asking("❯ ") is None
