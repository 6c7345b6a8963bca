import pytest

from cotal.wire.cards import ChannelCard
from cotal.wire.errors import CotalError
from cotal.wire.rights import Rights
from cotal.workspace.manifest import load_manifest

TEAM = """apiVersion: cotal/v1
kind: Mesh
space: handbook
agent: claude
agents:
  editor: people/editor.md
  checker: {persona: people/editor.md, model: haiku, launchOptions: {b: 3}, personaPermissions: include}
  scribe: {instructions: Keep the café open., prompt: Start., worktree: true, base: main}
channels:
  drafts:
    subscribe: [editor, scribe]
    allowSubscribe: [editor, scribe, checker]
    allowPublish: [scribe]
    replayWindow: 12h
  2024:
broker: {servers: "nats://127.0.0.1:5000"}
"""
EDITOR = """---
name: ed
agent: codex
subscribe: [drafts, own]
allowPublish: [drafts, own]
quiet: [own]
capabilities: [spawn]
launchOptions: {a: 1, b: 2}
---
Edit.
"""


def load(home, text, editor=EDITOR):
    home.write("team/people/editor.md", editor)
    return load_manifest(home.write("team/cotal.yaml", text))


def test_channels_become_each_agents_rights_however_the_file_was_saved(home, saved_as):
    team = load(home, saved_as(TEAM))
    editor, checker, scribe = team.agents
    assert (team.space, team.broker.port, team.broker.open) == ("handbook", 5000, False)
    assert team.cards.channels == {"drafts": ChannelCard(replay_window="12h"), "2024": ChannelCard()}
    assert (editor.persona.name, editor.persona.agent, editor.persona.text) == ("editor", "claude", "Edit.")
    assert (editor.persona.rights, editor.persona.quiet) == (Rights(read=("drafts",)), ())
    assert checker.persona.rights == Rights(read=("drafts", "own"), post=("own",), capabilities=("spawn",))
    assert (checker.persona.subscribe, checker.persona.launch_options) == (("own",), {"a": 1, "b": 3})
    assert scribe.persona.rights == Rights(read=("drafts",), post=("drafts",))
    assert (scribe.persona.text, scribe.prompt) == ("Keep the café open.", "Start.")
    assert (scribe.worktree, scribe.base, editor.worktree) == ("scribe", "main", None)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("cotal/v1", "cotal/v2", ":1: apiVersion: Expected cotal/v1"),
        ("space: handbook", "space: a b", ":3: space:"),
        ("agent: claude\n", "", ":5: agents.editor: This agent has no host"),
        ("editor: people/editor.md", "editor: people/edtor.md", ":6: agents.editor.persona: There is no persona"),
        ("editor: people/editor.md", "editor: {role: x}", ":6: agents.editor: An agent needs a persona file"),
        ("model: haiku", "modle: haiku", ":7: agents.checker.modle: This key is unknown. Did you mean model"),
        ("model: haiku", "role: a b", ":7: agents.checker.role:"),
        ("  checker:", "  Editor:", ":7: agents.Editor: Names ignore case"),
        ("worktree: true", "worktree: ../x", ":8: agents.scribe.worktree:"),
        ("worktree: true, ", "", ":8: agents.scribe.base:"),
        ("  drafts:", "  drafts.*:", ":10: channels.drafts.*:"),
        ("[editor, scribe, checker]", "[]", ":12: channels.drafts.allowSubscribe: editor subscribes"),
        ("[scribe]", "[scrib]", ":13: channels.drafts.allowPublish[0]: The team has no agent 'scrib'. Did you mean"),
        ("12h", "soon", "channels.drafts: 'soon' is not a duration"),
        ("//127", "//me:secret@127", ":16: broker.servers: Write each server"),
        ("    replayWindow", "\treplayWindow", ":14: This is not valid YAML"),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_line(home, old, new, cause):
    with pytest.raises(CotalError) as refusal:
        load(home, TEAM.replace(old, new))
    assert str(refusal.value).startswith(f"{home.project / 'team/cotal.yaml'}:")
    assert cause in str(refusal.value)


def test_an_included_wildcard_cannot_reach_the_teams_channels(home):
    with pytest.raises(CotalError, match=r"agents\.checker: Its persona file grants >"):
        load(home, TEAM, '---\nname: ed\nallowPublish: [">"]\n---\n')


def test_launch_options_and_an_exposed_broker_need_approval(home, shell):
    team = load(home, TEAM.replace("broker: {", "broker: {host: 0.0.0.0, "))
    waiting = [found.key for found in team.privileges(home.project) if not found.approved]
    assert waiting == ["agents.editor.launchOptions", "agents.checker.launchOptions", "broker"]
    shell.cotal("trust", "team/cotal.yaml")
    assert all(found.approved for found in team.privileges(home.project))
