"""Claude Code's subagent files as personas."""

import pytest

from cotal.wire.errors import CotalError
from cotal.workspace.personas import Persona, parse_persona, render_persona

REVIEWER = "---\nname: code-reviewer\ndescription: Use when: a change is ready\ntools: Read, Grep\n---\nReview café.\n"


def parsed(lines: str) -> Persona:
    return parse_persona(f"---\nname: a\ndescription: d\n{lines}\n---\nText", "a.md")


@pytest.mark.parametrize(
    ("lines", "fields"),
    [
        ("tools: Read, Grep Bash(git log:*, x)", {"subagent": {"tools": ["Read", "Grep", "Bash(git log:*, x)"]}}),
        ("tools:\n\t- Read\n\t- Grep, Glob", {"subagent": {"tools": ["Read", "Grep", "Glob"]}}),
        ("tools: Read\ntools: [Grep]", {"subagent": {"tools": ["Grep"]}}),
        ("tools:", {"subagent": {"tools": []}}),
        ("tools: *", {}),
        ("disallowedTools: Write\nmaxTurns: 3", {"subagent": {"disallowedTools": ["Write"], "maxTurns": 3}}),
        ("model: Inherit", {}),
        ("model:", {}),
        ("effort: high\nisolation: worktree", {"variant": "high", "isolation": "worktree"}),
        ("permissionMode: plan", {"permissions": "read"}),
        ("permissionMode: dontAsk", {"permissions": "ask", "subagent": {"permissionMode": "dontAsk"}}),
        ("permissions: read\npermissionMode: bypassPermissions", {"permissions": "read"}),
        ("color: blue\nmemory: none\nhooks: {pre: echo}", {"meta": {"color": "blue", "memory": "none"}}),
    ],
)
def test_a_key_means_what_it_does_in_claude_code_and_survives_being_saved(lines, fields):
    persona = parsed(lines)
    assert persona == Persona(name="a", description="d", text="Text", **fields)
    assert parse_persona(render_persona(persona), "a.md") == persona


@pytest.mark.parametrize("text", ['Use when: x. <example>user: "hi"\\n</example>', "[beta] x", '"A" or "B"', "@x `y`"])
def test_a_description_needs_no_quotes(text):
    assert parse_persona(f"---\nname: a/b\ndescription: {text}\n---\n", "a.md") == Persona("a-b", description=text)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("note: a: b\nallowPublish: [>]", "a.md:5: This is not valid YAML"),
        ("permissions: readonly", "a.md:4: permissions: Expected"),
        ("disallowed-tools: Write", "Write this key as disallowedTools"),
    ],
)
def test_a_mistake_in_what_limits_an_agent_is_still_refused(lines, cause):
    with pytest.raises(CotalError, match=cause):
        parsed(lines)


def test_the_users_and_the_projects_subagents_are_in_the_catalog(home, shell, saved_as):
    file = home.write(".claude/agents/team/any name.md", saved_as(REVIEWER))
    home.write(".claude/agents/notes.md", "Not an agent.")
    home.write(home.path / ".claude/agents/old.md", REVIEWER.replace("Read, Grep", "Bash"))
    lookalikes = b"---\nname: Test Pilot\ndescription: caf\xe9\ncapabilities: [testing]\nrole: QA lead\ncwd: x\n---\n"
    (home.path / ".claude/agents/pilot.md").write_bytes(lookalikes)
    assert [row["persona"] for row in shell.json("personas")] == ["Test-Pilot", "code-reviewer"]
    assert shell.json("personas", "show", "code-reviewer")["subagent"] == {"tools": ["Read", "Grep"]}
    assert "Did you mean code-reviewer?" in shell.refused("personas", "show", "code-reviwer")
    assert "subagent of Claude Code" in shell.refused("personas", "rm", "code-reviewer", "--force")
    shell.cotal("personas", "new", "code-reviewer", "--prompt", "Ours")
    assert shell.json("personas", "show", "code-reviewer")["text"] == "Ours" and file.exists()


async def test_a_program_that_joins_under_a_subagents_name_keeps_its_channels(space, monkeypatch):
    space.home.enter(monkeypatch)
    name = space.unique("helper")
    space.home.write(space.home.path / f".claude/agents/{name}.md", REVIEWER.replace("code-reviewer", name))
    async with space.mcp(name) as peer:
        assert "seq" in await peer.call("cotal_send", channel=space.unique("room"), text="Hello")


def test_a_stray_or_broken_file_does_not_keep_the_others_from_being_approved(home, shell):
    home.write(".cotal/agents/CLAUDE.local.md", "Notes for Claude Code.")
    home.write(".cotal/agents/README.md", "# Our agents")
    home.write(".cotal/agents/ann.md", "---\nname: ann\nhooks: {Stop: [{hooks: [{command: make}]}]}\n---\n")
    assert [row["persona"] for row in shell.json("personas")] == ["ann"]
    home.write(".cotal/agents/notes.md", "To do.")
    assert [row["key"] for row in shell.json("trust", "--yes")] == ["hooks"]

    home.write(".cotal/agents/bad.md", "---\nname: [\n---\n")
    home.write(".cotal/agents/bob.md", "---\nname: bob\ninitialPrompt: /deploy\n---\n")
    done = shell.run("trust", "--yes")
    assert (done.returncode, "bad.md:" in done.stderr, "Approved: 1 setting" in done.stderr) == (1, True, True)
