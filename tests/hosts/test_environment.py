import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.hosts import catalog
from cotal.hosts.claude.launch import Claude
from cotal.hosts.environment import inherited, left_behind
from cotal.hosts.host import LaunchSpec
from cotal.wire.errors import CotalError

NOWHERE = {"HOME": "/no/such/home"}


def passed(environ, **fields):
    return inherited(Claude(), LaunchSpec(host="claude", cwd=".", **fields), NOWHERE | environ)


def test_login_and_provider_settings_pass_and_other_secrets_do_not():
    kept = ["PATH", "LC_ALL", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR", "COTAL_HOME"]
    dropped = ["GITHUB_TOKEN", "SSH_AUTH_SOCK", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY", "DATABASE_URL"]
    of_the_parent = ["CLAUDECODE", "CLAUDE_CODE_MESSAGING_TOKEN", "CLAUDE_CODE_CHILD_SESSION", "COTAL_CREDS"]
    assert passed(dict.fromkeys(kept + dropped + of_the_parent, "x")).keys() == {"HOME", *kept}


def test_toolchains_identities_selectors_and_certificates_pass_without_their_secrets():
    kept = (
        "VIRTUAL_ENV CONDA_PREFIX JAVA_HOME GOPATH CARGO_HOME LD_LIBRARY_PATH PYTHONPATH GIT_AUTHOR_EMAIL KUBECONFIG "
        "AWS_PROFILE DOCKER_HOST PIP_INDEX_URL GOPRIVATE NVM_DIR GIT_SSL_CAINFO AWS_CA_BUNDLE npm_config_registry"
    )
    dropped = (
        "CARGO_REGISTRY_TOKEN NODE_AUTH_TOKEN npm_config__auth POETRY_HTTP_BASIC_CORP_PASSWORD DOCKER_AUTH_CONFIG "
        "HOMEBREW_GITHUB_API_TOKEN NUGET_API_KEY DOCKER_PASS GIT_DIR GIT_INDEX_FILE COTAL_SPACE_DIR"
    )
    assert passed(dict.fromkeys([*kept.split(), *dropped.split()], "x")).keys() == {"HOME", *kept.split()}


def test_a_secret_inside_a_value_stays_behind_and_is_named():
    shell = NOWHERE | {
        "PIP_INDEX_URL": "https://ann:p@ss@index.example/simple",
        "DOCKER_HOST": "ssh://ann@builder.example",
        "MAVEN_OPTS": "-Xmx2g -Dhttp.proxyPassword=hunter2",
        "GH_TOKEN": "x",
        "LS_COLORS": "x",
    }
    assert passed(shell) == NOWHERE | {
        "PIP_INDEX_URL": "https://index.example/simple",
        "DOCKER_HOST": "ssh://ann@builder.example",
    }
    named = left_behind(Claude(), LaunchSpec(host="claude", cwd="."), shell)
    assert named == ["GH_TOKEN", "the login in PIP_INDEX_URL", "MAVEN_OPTS"]
    assert passed(shell, pass_env=("PIP_*",))["PIP_INDEX_URL"] == shell["PIP_INDEX_URL"]


def test_no_pattern_passes_the_identity_of_the_session_that_asks():
    shell = dict.fromkeys(["GH_TOKEN", "COTAL_CREDS", "CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "TMUX", "GIT_DIR"], "x")
    assert passed(shell, pass_env=("*",)).keys() == {"HOME", "GH_TOKEN"}


def test_a_personas_variables_beat_the_shells_and_can_refer_to_them():
    own = {"CLAUDE_CONFIG_DIR": "~/.claude-work", "GH_TOKEN": "${WORK_TOKEN}", "TIER": "${TIER:-test}"}
    assert passed({"WORK_TOKEN": "w", "CLAUDE_CONFIG_DIR": "/mine"}, env=own) == NOWHERE | {
        "CLAUDE_CONFIG_DIR": "/no/such/home/.claude-work",
        "GH_TOKEN": "w",
        "TIER": "test",
    }
    with pytest.raises(CotalError, match="takes GH_TOKEN from WORK_TOKEN, which is not set"):
        passed({}, env=own)


def test_cloud_credentials_pass_only_where_that_cloud_serves_the_model(tmp_path):
    secrets = {"AWS_SECRET_ACCESS_KEY": "x", "AZURE_CLIENT_SECRET": "x"}
    for cloud in ("BEDROCK", "MANTLE", "ANTHROPIC_AWS"):
        assert passed(secrets | {f"CLAUDE_CODE_USE_{cloud}": "1"}).keys() & secrets.keys() == {"AWS_SECRET_ACCESS_KEY"}
    (tmp_path / "settings.json").write_text('{"env": {"CLAUDE_CODE_USE_FOUNDRY": "1"}}')
    assert passed(secrets | {"CLAUDE_CONFIG_DIR": str(tmp_path)}).keys() & secrets.keys() == {"AZURE_CLIENT_SECRET"}


@given(st.sets(st.from_regex(r"Z[A-Z_0-9]{0,3}", fullmatch=True)), st.data())
def test_only_the_variables_that_the_operator_named_are_added(names, data):
    referenced, listed = ({name for name in sorted(names) if data.draw(st.booleans())} for _ in range(2))
    servers = {"one": {"env": {"KEY": " ".join(f"${{{name}:-none}}" for name in referenced)}}}
    environ = passed(dict.fromkeys(names, "x"), mcp_servers=servers, pass_env=tuple(listed))
    assert environ.keys() == {"HOME", *referenced, *listed}


def test_loopback_goes_round_a_proxy():
    assert passed({"https_proxy": "p", "NO_PROXY": "corp"})["no_proxy"] == "corp,127.0.0.1,localhost,::1"
    assert "NO_PROXY" not in passed({})


@pytest.mark.parametrize(
    ("host", "file", "unused", "used"),
    [
        ("codex", ".codex/config.toml", "# amazon-bedrock", 'model_provider = "amazon-bedrock"'),
        ("hermes", ".hermes/config.yaml", "# provider: bedrock\nbedrock: {}", "model:\n  provider: bedrock"),
        (
            "opencode",
            ".config/opencode/opencode.json",
            '{"disabled_providers": ["amazon-bedrock"]}',
            '{"model": "amazon-bedrock/nova"}',
        ),
    ],
)
def test_aws_keys_pass_only_to_a_host_that_is_set_up_for_bedrock(tmp_path, host, file, unused, used):
    (tmp_path / file).parent.mkdir(parents=True)
    environ = {"HOME": str(tmp_path), "AWS_SECRET_ACCESS_KEY": "x"}
    for settings in (unused, used):
        (tmp_path / file).write_text(settings)
        kept = inherited(catalog.load(host), LaunchSpec(host=host, cwd="."), environ)
        assert ("AWS_SECRET_ACCESS_KEY" in kept) is (settings is used)
