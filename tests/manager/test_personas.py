import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.manager import personas
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.manager import Definition, PersonaRow
from cotal.wire.rights import Rights
from cotal.workspace.personas import catalog_path, list_personas, load_persona

LEAD = Principal(
    id="local.lead", name="lead", rights=Rights(read=("team.>",), post=("team.*",), capabilities=("spawn",))
)
RIVAL = Principal(id="local.rival", name="rival", rights=LEAD.rights)


def define(root, prompt, caller=LEAD, name="critic", **fields):
    personas.define(root, caller, Definition(name=name, prompt=prompt, **fields))
    return load_persona(catalog_path(root, name))


def test_a_whole_agent_file_is_merged_and_arguments_win(tmp_path):
    file = "\ufeff---\r\nname: boss\r\nowner: local.rival\r\nrole: judge\r\nagent: claude\r\nmodel: opus\r\n"
    file += "subscribe: [team.a]\r\nallowSubscribe: [team.b]\r\nallowPublish: [team.a]\r\n---\r\nFind faults.\r\n"
    saved = define(tmp_path, file, model="haiku", allow_subscribe=("team.*",))
    assert (saved.name, saved.owner, saved.text) == ("critic", LEAD.id, "Find faults.")
    assert (saved.role, saved.agent, saved.model) == ("judge", "claude", "haiku")
    assert (saved.subscribe, saved.allow_subscribe, saved.allow_publish) == (("team.a",), ("team.*",), ("team.a",))


@pytest.mark.parametrize(
    ("prompt", "fields", "refusal"),
    [
        ("---\nrole: [\n---\nHi", {}, r"prompt:\d"),
        ("---\nrole: judge\nHi", {}, "never closed"),
        ("---\ncapabilities: [spawn]\n---\nHi", {}, "cannot have capabilities"),
        ("---\nlaunchOptions: {settings: x}\n---\nHi", {}, "cannot have launchOptions"),
        ("---\nserves: [com.example.pay]\n---\nHi", {}, "serving com.example.pay"),
        ("Hi", {"allow_publish": ("team.>",)}, "posting to team.>"),
        ("Hi", {"subscribe": ("board",)}, "reading board"),
        ("Hi", {"agent": "clod"}, "no host 'clod'"),
        ("Hi", {"model": "x\ncapabilities: [run]"}, "one line"),
        ("Hi", {"name": "../x"}, "not a valid persona name"),
        (" ", {}, "no text"),
    ],
)
def test_a_bad_or_too_wide_definition_writes_nothing(tmp_path, prompt, fields, refusal):
    with pytest.raises(CotalError, match=refusal):
        define(tmp_path, prompt, **fields)
    assert list(tmp_path.rglob("*.md")) == []


def test_only_the_owner_redefines_or_reads_a_persona(tmp_path):
    define(tmp_path, "First.")
    define(tmp_path, "Second.", role="judge")
    catalog_path(tmp_path, "by-hand").write_text("---\nname: by-hand\n---\nThe operator's.")
    catalog_path(tmp_path, "broken").write_text("---\nowner: local.rival\nsecret: [")
    assert "Second." in personas.show(tmp_path, LEAD, "critic")
    assert personas.listing(tmp_path, LEAD)[-1] == PersonaRow("critic", True, "judge", None, "Second.")
    assert personas.listing(tmp_path, RIVAL) == tuple(map(PersonaRow, ("broken", "by-hand", "critic")))
    for name in ("absent", *list_personas(tmp_path)):
        with pytest.raises(CotalError, match=f"^No persona of yours is named '{name}'"):
            personas.show(tmp_path, RIVAL, name)
    for name in list_personas(tmp_path):
        with pytest.raises(CotalError, match="someone else's"):
            define(tmp_path, "Mine now.", RIVAL, name)


@given(st.lists(st.sampled_from(["---", "\n", "\r\n", "capabilities: [run]", "owner: x", "allowPublish: ['>']", "a"])))
def test_no_prompt_saves_rights_that_its_author_lacks(tmp_path_factory, pieces):
    try:
        saved = define(tmp_path_factory.getbasetemp() / "any-prompt", "".join(pieces))
    except CotalError:
        return
    assert (saved.rights, saved.owner) == (Rights(), LEAD.id)
