import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.wire.cards import ChannelCard
from cotal.wire.errors import CotalError
from cotal.wire.registry import Cards
from cotal.workspace.documents import load_json
from cotal.workspace.personas import (
    Persona,
    load_persona,
    parse_persona,
    persona_from_env,
    render_persona,
    seed_default_persona,
)
from tests.rig.git import Repository
from tests.rig.home import Home

FILE = """---
name: zoë   # a comment
role: builder
subscribe: [general, team.backend]
allowSubscribe:
  - general
  - team.>
version: 1.10
others: [dropped]
---
You build.

---
Café
"""


def test_an_agent_file_reads_the_same_however_it_was_saved(home, saved_as):
    assert load_persona(home.write("zoe.md", saved_as(FILE))) == Persona(
        name="zoë",
        role="builder",
        subscribe=("general", "team.backend"),
        allow_subscribe=("general", "team.>"),
        meta={"version": "1.10"},
        text="You build.\n\n---\nCafé",
    )


def test_channel_cards_read_the_same_however_they_were_saved(home, saved_as):
    text = '{\n"defaults": {"replay": false},\n"channels": {"ops": {"description": "Café"}}\n}\n'
    assert load_json(home.write("channels.json", saved_as(text))).to(Cards) == Cards(
        defaults=ChannelCard(replay=False), channels={"ops": ChannelCard("Café")}
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"channels": {"ops": {"descripton": "x"}}}', "channels.ops.descripton: This key is unknown. Did you mean"),
        ('{"channels": {"ops": {"replayWindow": "soon"}}}', "channels.ops: 'soon' is not a duration"),
        ('{"channels": {"ops.*": {}}}', "ops.*"),
        ('{"channels":\n{},}', "channels.json:2: This is not valid JSON"),
        ('{"channels": {}, "channels": {}}', "twice"),
        ("[" * 100_000, "nested more than 200"),
    ],
    ids=range(6),
)
def test_a_bad_card_is_refused_with_its_place(home, text, cause):
    with pytest.raises(CotalError) as refusal:
        load_json(home.write("channels.json", text)).to(Cards)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("subscribe: general", "a.md:3: subscribe: Expected a list"),
        ("role: 7", "a.md:3: role: Expected text"),
        ("channels: [a]", "Write this key as subscribe"),
        ("allow_publish: [a]", "Write this key as allowPublish"),
        ("\xa0muted: [a]", "Write this key as muted"),
        ("---\ntext\0", "a.md: The persona's text has a NUL"),
        ("cwd: /tmp", "belongs to one launch"),
        ("model:", "Name a model"),
        ("capabilities: [admin]", "Expected run or spawn|Expected spawn or run"),
        ("subscribe: [a]\nallowSubscribe: [b]", "a is outside what this agent may read"),
        ("subscribe: [a]\nquiet: [a]\nmuted: [a]", "a.md:5: muted: a is both quiet and muted"),
        ("endpoints: [{endpoint: manager, commands: [spawn]}]", "not a valid endpoint name"),
        ("allowPublish: [>]", "a.md:3: This is not valid YAML"),
        ("name: again", "a.md:3: This key appears twice"),
        ("x: !!python/object:os.system a", "tags are not supported"),
        ("x: " + "[" * 300 + "]" * 300, "nested more than 200"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "larger than"),
    ],
    ids=range(17),
)
def test_a_bad_agent_file_is_refused_with_its_line(line, cause):
    with pytest.raises(CotalError, match=cause):
        parse_persona(f"---\nname: a\n{line}\n---\n", "a.md")


@given(st.text(), st.text(st.characters(codec="utf-8", exclude_characters="\r\0")).map(str.strip))
def test_a_persona_survives_being_written_whatever_its_text(description, text):
    persona = Persona(name="null", description=description, allow_publish=(">",), text=text)
    assert parse_persona(render_persona(persona), "a.md") == persona


@given(st.lists(st.sampled_from([*"[]{}:,&*!|>-?#'\"\n\t ", "name", "tags", "<<", "a", "1", "\n  "])).map("".join))
def test_any_frontmatter_is_a_persona_or_a_clear_refusal(frontmatter):
    with contextlib.suppress(CotalError):
        assert parse_persona(f"---\n{frontmatter}\n---\n", "a.md", name="a").name


def test_variables_override_the_file_and_an_empty_list_clears_it(home):
    file = str(home.write("zoe.md", FILE))
    persona = persona_from_env(
        {"COTAL_AGENT_FILE": file, "COTAL_ROLE": "lead", "COTAL_SUBSCRIBE": "", "COTAL_NAME": ""}
    )
    assert (persona.name, persona.role, persona.subscribe) == ("zoë", "lead", ())


def test_the_catalog_is_managed_from_the_command_line_with_no_mesh(home, shell):
    shell.cotal("personas", "new", "ann", "--prompt", "Review: all", "--role", "reviewer", "--subscribe", "a,b")
    shell.cotal("personas", "new", "bob", "--from", "-", "--model", "opus", stdin=FILE)
    listed = [(row["name"], row["role"], row.get("model")) for row in shell.json("personas")]
    assert listed == [("ann", "reviewer", None), ("bob", "builder", "opus")]
    assert "Café" in shell.cotal("personas", "show", "bob", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert "--force" in shell.refused("personas", "new", "ann", "--prompt", "x")
    assert "not a valid persona name" in shell.refused("personas", "new", "../x", "--prompt", "x")
    assert "No mesh" in shell.refused("personas", "--running")

    def editor(text):
        return f"cp '{home.write('typed text', text)}'"

    assert "your text is kept in" in shell.refused("personas", "edit", "ann", EDITOR=editor("---\nname: [\n---\n"))
    assert "Review: all" in shell.cotal("personas", "show", "ann")
    shell.cotal("personas", "edit", "ann", EDITOR=editor("---\nname: ann\n---\nNew"))
    assert shell.json("personas", "show", "ann") == {"name": "ann", "text": "New"}

    home.write(".cotal/agents/bad.md", "no frontmatter")
    listing = shell.run("personas")
    assert (listing.returncode, "ann" in listing.stdout, "bad.md:1" in listing.stderr) == (1, True, True)
    assert "--force" in shell.refused("personas", "rm", "bad")
    shell.cotal("personas", "rm", "bad", "--force")
    assert len(shell.json("personas")) == 2


@pytest.mark.parametrize("made_by_the_user", [False, True])
def test_only_a_project_folder_that_cotal_made_is_kept_out_of_git(made_by_the_user):
    with Home() as home:
        git = Repository(home)
        if made_by_the_user:
            home.write(".cotal/config.json", "{}")
        seed_default_persona(home.project)
        assert git("status", "--porcelain") == ("?? .cotal/" if made_by_the_user else "")


def test_the_example_personas_can_answer_each_other():
    builder, reviewer = map(load_persona, sorted((Path(__file__).parents[2] / "examples/agents").glob("*.md")))
    assert (builder.role, reviewer.role) == ("builder", "reviewer")
    assert set(builder.allow_publish) <= set(reviewer.subscribe) and set(reviewer.allow_publish) <= set(
        builder.subscribe
    )
