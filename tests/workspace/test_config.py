import json

import pytest

from cotal.wire.errors import CotalError
from cotal.workspace.config import load_config
from cotal.workspace.personas import Persona, load_persona
from cotal.workspace.trust import launch_privileges, rights_privilege
from tests.rig.space import COTAL


def servers(**named):
    return {"connectors": {"claude": {"mcpServers": named}}}


def configure(home, user=None, project=None):
    for path, content in ((home.settings / "config.json", user), (".cotal/config.json", project)):
        if content is not None:
            home.write(path, json.dumps(content))
    return load_config(home.project)


def test_the_project_is_laid_over_the_user_however_it_was_saved(home, saved_as):
    search = {"command": "café", "env": {"KEY": "${KEY}"}, "timeout": 5}
    configure(home, servers(search={"command": "a"}, wiki={"url": "b"}) | {"spawn": {"env": ["A"], "maxDepth": 2}})
    project = servers(search=search) | {"spawn": {"env": ["B"]}}
    home.write(".cotal/config.json", saved_as(json.dumps(project, indent=2, ensure_ascii=False)))
    settings = load_config(home.project).settings("claude", ask=lambda _: True)
    assert settings.mcp_servers == {"search": search, "wiki": {"url": "b"}}
    assert (settings.pass_env, settings.max_depth, settings.max_agents) == (("B",), 2, 50)


def test_share_tools_selects_servers_and_only_those_need_approval(home):
    config = configure(home, servers(mine={"command": "a"}), servers(theirs={"command": "b"}))
    assert list(config.settings("claude", "mine").mcp_servers) == ["mine"]
    assert config.settings("claude", "none").mcp_servers == config.settings("codex").mcp_servers == {}
    with pytest.raises(CotalError, match="Did you mean mine"):
        config.settings("claude", "mien")
    with pytest.raises(CotalError, match="cotal trust"):
        config.settings("claude", ask=lambda _: False)


@pytest.mark.parametrize(
    ("project", "cause"),
    [
        ({"spawn": {"envs": []}}, "spawn.envs: This key is unknown"),
        ({"spawn": {"env": ["A=secret"]}}, r"spawn.env\[0\]: List only the names"),
        ({"spawn": {"env": ["COTAL_CREDS"]}}, "sets each agent's"),
        ({"spawn": {"maxAgents": 0}}, "1 or more"),
        (servers(a={}), "mcpServers.a: An MCP server needs"),
        (servers(a={"command": "x", "args": "y"}), "mcpServers.a.args: Expected a list"),
        (servers(cotal={"command": "x"}), "reserved"),
        ({"modelPolicy": {"lead": {"models": []}}}, "at least one"),
        ([], "Expected a mapping"),
    ],
)
def test_a_bad_config_is_refused_with_its_key(home, project, cause):
    with pytest.raises(CotalError, match=cause):
        configure(home, project=project)


def test_a_model_policy_holds_a_role_to_its_models(home):
    settings = configure(home, {"modelPolicy": {"lead": {"models": ["opus"], "variants": ["high"]}}}).settings("claude")
    allowed = Persona(name="a", role="lead", model="opus", variant="high")
    settings.check_model(allowed)
    settings.check_model(allowed.overridden(role="other", model="any"))
    for persona in (
        Persona(name="a", role="lead"),
        allowed.overridden(model="Opus"),
        allowed.overridden(variant="low"),
        allowed.overridden(launch_options={"model": "haiku"}),
    ):
        with pytest.raises(CotalError, match="modelPolicy"):
            settings.check_model(persona)


@pytest.mark.parametrize(
    "wider",
    [
        servers(a={"command": "x"}),
        {"spawn": {"env": ["A", "SECRET"]}},
        {"spawn": {"allowOptions": ["settings"]}},
        {"spawn": {"maxAgents": 6}},
        {"spawn": {"maxDepth": 4}},
        {"modelPolicy": {"lead": {"models": ["opus"]}}},
    ],
)
def test_a_project_may_be_stricter_unasked_but_not_wider(home, wider):
    user = {"spawn": {"env": ["A"], "maxAgents": 5}, "modelPolicy": {"lead": {"models": ["haiku"]}}}
    stricter = {"spawn": {"env": [], "maxAgents": 2}, "modelPolicy": {"other": {"models": ["haiku"]}}}
    assert configure(home, user, stricter).settings("claude").max_agents == 2
    with pytest.raises(CotalError, match="not approved"):
        configure(home, user, wider).settings("claude")


def test_an_approval_covers_one_value_in_one_project(home, shell):
    def approved():
        persona = load_persona(file)
        asked = [rights_privilege(home.project, file, persona), *launch_privileges(home.project, file, persona)]
        return [privilege.approved for privilege in (*asked, *load_config(home.project).privileges())]

    text = "---\nname: a\nallowPublish: [x]\nlaunchOptions: {effort: low}\n---\nText"
    file = home.write(".cotal/agents/a.md", text)
    configure(home, project=servers(a={"command": "run\x1b[8m", "args": []}))
    assert "only the operator" in shell.refused("trust", "--yes", COTAL_CREDS="agent.creds")
    assert "--as-operator" in shell.refused("trust", "--yes", CLAUDECODE="1")
    check = shell.run("trust", "--check")
    assert (check.returncode, approved()) == (1, [False, False, False])
    assert '"command": "run\\u001b[8m"' in check.stdout
    shell.cotal("trust")
    file.write_text(text + " and more")
    configure(home, project=servers(a={"args": [], "command": "run\x1b[8m"}))
    assert approved() == [True, True, True]
    assert not rights_privilege(home.path, file, load_persona(file)).approved
    file.write_text(text.replace("[x]", "[y]"))
    assert approved() == [False, True, True]
    file.write_text(text.replace("name: a", "name: a\nagent: codex"))
    configure(home, project=servers(a={"command": "other"}))
    assert approved() == [True, False, False]
    shell.cotal("trust", "a")
    assert approved() == [True, True, False]
    shell.cotal("trust", "--revoke")
    assert approved() == [False, False, False]


async def test_at_a_terminal_only_a_yes_approves(home):
    config = configure(home, project={"spawn": {"env": ["GH_TOKEN"]}})
    for answer, status in (("", 1), ("y", 0)):
        terminal = home.terminal(COTAL, "trust")
        await terminal.shows('spawn.env = ["GH_TOKEN"]')
        terminal.type(f"{answer}\r")
        assert await terminal.exited() == status
        assert config.privileges()[0].approved is (answer == "y")


def test_a_garbled_approval_approves_nothing_and_can_be_given_again(home, shell):
    home.write(".cotal/config.json", '{"notify": "true"}')
    shell.cotal("trust", "--yes")
    (approval,) = home.state.glob("trust/*/*")
    approval.write_bytes(b"\xff")
    with pytest.raises(CotalError, match="not approved"):
        load_config(home.project).notify()
    shell.cotal("trust", "--yes")
    assert load_config(home.project).notify() == "true"
