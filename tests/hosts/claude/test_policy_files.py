"""How the files of an organisation's policy are read."""

import plistlib

import pytest

from cotal.hosts.claude import policy


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "_FOLDER", tmp_path)
    monkeypatch.setattr(policy, "_PREFERENCES", tmp_path / "managed.plist")

    def read(plist: bytes) -> policy.ManagedSettings:
        (tmp_path / "managed.plist").write_bytes(plist)
        return policy.read_policy({"CLAUDE_CONFIG_DIR": str(tmp_path), "HOME": str(tmp_path)})

    return read


@pytest.mark.parametrize("plist", [b"<plist><dict>", b"<plist><date>soon</date></plist>", b"bplist00"])
def test_a_malformed_plist_gives_way_to_the_next_source(tmp_path, read, plist):
    (tmp_path / "managed-settings.json").write_text('{"disableAllHooks": true}')
    assert read(plist).disable_all_hooks


@pytest.mark.parametrize("only", [False, True])
def test_the_users_allowed_servers_count_unless_the_policy_admits_only_its_own(tmp_path, read, only):
    (tmp_path / "settings.json").write_text('{"allowedMcpServers": [{"serverName": "cotal"}]}')
    found = read(plistlib.dumps({"allowedMcpServers": [], "allowManagedMcpServersOnly": only}))
    assert bool(found.allowed_mcp_servers) != only
