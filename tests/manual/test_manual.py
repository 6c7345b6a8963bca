import functools
import http.server
import json
import re
import runpy
import subprocess
import sys
import threading
import zipfile

import jsonschema_rs
import pytest

from cotal import __version__
from cotal.manual.pages import find_page, pages, refreshed
from tests.manual.reading import FENCED, PAGES, ROOT

GENERATED = runpy.run_path(str(ROOT / "scripts" / "reference.py"))["PAGES"]


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(name):
    assert pages()[name].text == GENERATED[name](), "run scripts/docs"


def test_every_page_has_a_title_a_summary_and_a_place_in_the_readme():
    for page in pages().values():
        assert page.text.startswith("# "), page.name
        assert page.summary[:1] not in "#|" and "](" not in page.summary, page.name
        assert f"(docs/{page.name}.md)" in PAGES["README.md"], page.name


def anchors_in(file):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", file.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_its_heading():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", FENCED.sub("", page.read_text())):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_a_real_message_fits_the_published_schema(space):
    channel = space.unique("schema")
    space.cotal("send", "msg", channel, "hello")
    (post,) = space.json("invoke", "registry", "history", "--args", json.dumps({"channel": channel}))["posts"]
    schema = jsonschema_rs.validator_for(json.loads(pages()["schema"].text.split("```")[1].removeprefix("json")))
    assert schema.is_valid(post["message"])
    assert not schema.is_valid(post["message"] | {"parts": "hello"})


async def test_the_tool_and_the_command_serve_the_index_pages_and_a_search(space):
    async with space.mcp(space.unique("reader"), joined=False) as agent:
        index = await agent.call("cotal_docs")
        assert all(f"- {name}: " in index for name in GENERATED)
        assert await agent.call("cotal_docs", page="spec", query="ignored") == pages()["spec"].text
        assert "allowSubscribe" in await agent.call("cotal_docs", page="channels-and-permissions")
        assert "bundled copy" in await agent.call("cotal_docs", page="spec", refresh=True)
        assert (await agent.call("cotal_docs", query="cotal_invoke timeoutMs")).startswith("## cotal_invoke (page: mcp")
        assert "Nothing in the docs" in await agent.call("cotal_docs", query="zzyzx")
        assert "Did you mean schema" in await agent.refused("cotal_docs", page="shema")
    assert space.cotal("docs").strip() == index
    assert space.json("docs", "--query", "Nats-Msg-Id retry")[0]["page"] == "spec"
    assert "no page" in space.refused("docs", "../README")


def test_a_refresh_takes_only_this_version_and_falls_back_to_the_bundle(tmp_path, monkeypatch):
    for version, name in ((__version__, "spec"), ("99.0", "schema")):
        (tmp_path / version).mkdir()
        (tmp_path / version / f"{name}.md").write_text("# Patched\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever).start()
        try:
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            monkeypatch.setenv("COTAL_DOCS_URL", f"http://127.0.0.1:{site.server_port}")
            assert refreshed(find_page("spec"))[0].title == "Patched"
            page, source = refreshed(find_page("schema"))
        finally:
            site.shutdown()
    assert page == find_page("schema")
    assert "bundled copy" in source


def test_the_wheel_carries_the_docs(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site" / "packages")
    program = "from cotal.manual import pages; print(pages.__file__, *pages.pages())"
    found = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "site" / "packages", text=True)
    assert found.startswith(str(tmp_path))
    assert found.split()[1:] == list(pages())
