"""The dashboard in the real Chromium, and who gets into it."""

import asyncio
import contextlib
import hmac
import http.client
import json
import re
import signal
from socket import create_server
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect
from websockets import ConnectionClosed, InvalidStatus, connect

import cotal
from tests.rig.browser import serving
from tests.rig.puppet import puppet
from tests.rig.space import TIMEOUT, eventually
from tests.views.browsing import dashboard, terminal
from tests.views.scenes import AWKWARD, AWKWARD_NAME, HUGE, answer_given, start_gate, talker

pytestmark = pytest.mark.slow


async def test_the_operator_sees_and_steers_a_team(mesh):
    channel, worker = mesh.unique("room"), mesh.persona("worker")
    async with talker(mesh, "ann", channel) as ann, dashboard(mesh) as page:
        needs = page.get_by_role("region", name="Needs you")
        await ann.status("waiting", "Bash: git push")
        await (await ann.peer.ready()).outbox.mirror("I will push now")
        await needs.get_by_role("link", name=ann.name).click()
        await expect(page.locator(".standing")).to_contain_text(re.compile("Blocked on.*Bash: git push"))
        await expect(page.get_by_label("Transcript")).to_contain_text("I will push now")
        assert f"Blocked: {ann.name}: Bash: git push" in await page.evaluate("notices")

        run = await start_gate(mesh, "Ship it?")
        await page.keyboard.press("1")
        await needs.get_by_role("listitem").filter(has_text="Ship it?").get_by_role("button", name="Approve").click()
        assert await answer_given(mesh, run) == "true"
        await page.keyboard.press("3")
        await page.get_by_role("link", name=run[:12]).click()
        await expect(page.locator(".timeline li.ok")).to_contain_text("operator answered true")

        await ann.send("A **zebra**:\n\n1. first\n\n```py\nx = 1 < 2\n```", channel)
        await page.keyboard.type("/zebra\n")
        await page.get_by_role("main").get_by_role("link", name=f"#{channel}").click()
        await expect(page.locator(".post pre code")).to_have_text("x = 1 < 2\n")
        assert await page.locator(".post ol").evaluate("list => list.start") == 1
        await page.get_by_label(f"Message to #{channel}").fill(f"@{ann.name} well done")
        await page.keyboard.press("Enter")
        assert (await ann.receive()).mentioned

        await page.get_by_role("link", name="Overview").click()
        asked = await ann.dm("operator", "Some thoughts. " * 40 + "Tabs or spaces?")
        await needs.get_by_role("listitem").filter(has_text="Some thoughts").get_by_role("button", name="Reply").click()
        await expect(page.get_by_label("What you are replying to")).to_contain_text("Tabs or spaces?")
        await page.keyboard.type("Spaces\n")
        answer = await ann.receive()
        assert (answer.text, answer.reply_to) == ("Spaces", asked.id)

        asking = asyncio.create_task(ann.ask("operator", "Which port?"))
        await needs.get_by_role("listitem").filter(has_text="Which port?").get_by_role("link").click()
        await expect(page.locator(".post", has_text="Which port?").get_by_role("button", name="Reply")).to_be_visible()
        await page.get_by_label(f"Message to {ann.name}").fill("8080")
        later = asyncio.create_task(ann.ask("operator", "Delete it all?"))
        await expect(page.locator(".post", has_text="Delete it all?")).to_be_visible()
        await page.keyboard.press("Enter")
        assert (await asking).text == "8080" and not later.done()
        await page.locator(".post", has_text="Delete it all?").get_by_role("button", name="Reply").click()
        await page.keyboard.type("No\n")
        assert (await later).text == "No"
        await page.get_by_role("link", name="Overview").click()

        await page.get_by_role("button", name="Start an agent").click()
        await page.get_by_label("Persona").fill(worker)
        await page.get_by_label("Task").fill("print at work")
        await page.get_by_role("button", name="Start", exact=True).click()
        await expect(page.get_by_label("Feed").locator(".post", has_text="print at work")).to_contain_text("answered")
        await page.locator(".team").get_by_role("link", name=worker).click()
        await expect(terminal(page)).to_contain_text("at work")
        await page.get_by_role("button", name="Pause").click()
        await expect(page.locator(".standing")).to_contain_text("paused by the operator")
        await page.get_by_role("button", name="Stop").click()
        await page.get_by_role("dialog").get_by_role("button", name="Stop").click()
        await expect(page.get_by_role("dialog")).to_have_count(0)
        await eventually(lambda: mesh.json("ps") == [])
        mesh.cotal("inbox")

        await page.keyboard.press("2")
        await expect(page.locator("canvas")).to_be_visible()
        drawn = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
        await eventually(lambda: page.locator("canvas").evaluate(drawn))

        await page.set_viewport_size({"width": 360, "height": 700})
        await page.get_by_role("button", name="Menu").click()
        await page.get_by_role("link", name="Overview").click()
        await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        assert await page.locator("main").evaluate("main => main.scrollWidth") <= 360


async def test_an_observer_sees_markup_as_text_and_has_no_dms_and_no_actions(mesh):
    channel, creds = mesh.unique("room"), mesh.mint(mesh.unique("eye"), "--profile", "observer")
    async with (
        cotal.join("awkward", name=AWKWARD_NAME, subscribe=[channel], allow_publish=[channel]) as odd,
        talker(mesh, "bob") as bob,
        dashboard(mesh, "--creds", creds) as page,
    ):
        origin, feed = page.url.rstrip("/"), page.get_by_label("Feed")
        await odd.dm(bob.name, "between us")
        await odd.status("waiting", AWKWARD)
        for text in (HUGE, f"{AWKWARD} ![chart]({origin}/pixel.png) [docs]({origin}/icon.svg)"):
            await odd.send(text, channel)
        post = feed.locator(".post", has_text="[image: chart]")
        await expect(post).to_contain_text("<script>document.title='ran'</script> [bold red]loud[/]")
        await expect(post.locator(".name")).to_have_text(AWKWARD_NAME)
        await expect(page.get_by_role("region", name="Needs you")).to_contain_text("src=pixel.png")
        await expect(feed).to_contain_text("982,000 more characters")
        assert await post.locator(".markdown a").all_text_contents() == ["[image: chart]", "docs"]
        assert await page.locator("main :is(img, script, b)").count() == 0
        assert "ran" not in await page.title()
        assert not re.search("between us|Direct messages|Start an agent", await page.locator("body").inner_text())
        send = "import('./store.js').then(store => store.call('send', {to: 'x', text: 'x'})).catch(e => e.message)"
        assert "read-only" in await page.evaluate(send)
        await page.keyboard.press("3")
        await expect(page.get_by_role("main")).to_have_text(re.compile("^This credential may not see that"))


async def test_it_says_that_its_data_is_stale_and_recovers_by_itself(own_space):
    async with dashboard(own_space) as page:
        own_space.cotal("send", "msg", "general", "before the outage")
        await expect(page.get_by_label("Feed")).to_contain_text("before the outage")
        own_space.kill("broker")
        await expect(page.get_by_role("alert")).to_contain_text("This data is stale")
        page.server.send_signal(signal.SIGSTOP)
        try:
            own_space.cotal("up")
            own_space.cotal("send", "msg", "general", "while it was away")
        finally:
            page.server.send_signal(signal.SIGCONT)
        await expect(page.get_by_role("alert")).to_have_count(0)
        await expect(page.locator(".post .markdown")).to_have_text(["before the outage", "while it was away"])
        page.server.terminate()
        await expect(page.get_by_role("alert")).to_contain_text("does not answer")
        assert await asyncio.wait_for(page.server.wait(), TIMEOUT) == 0


async def test_the_link_works_once_and_only_the_dashboards_own_pages_get_in(mesh):
    async with serving(mesh.home, "web") as server:
        link = urlsplit(server.link)
        assert link.hostname == "127.0.0.1"

        def ask(path, body=None, **headers):
            with contextlib.closing(http.client.HTTPConnection(link.netloc, timeout=TIMEOUT)) as connection:
                connection.request("POST" if body else "GET", path, body, headers)
                response = connection.getresponse()
                response.text = response.read().decode()
                return response

        assert [ask(path).status for path in ("/", "/app.js", "/api/socket", "/enter?token=%C3%A9")] == [401] * 4
        entered = ask(f"{link.path}?{link.query}")
        assert "HttpOnly" in entered.getheader("Set-Cookie")
        assert ask(f"{link.path}?{link.query}").status == 401
        cookie, key = entered.getheader("Set-Cookie").partition(";")[0], entered.getheader("Location").partition("=")[2]
        page = ask("/", Cookie=cookie)
        assert page.status == 200 and "default-src 'none'" in page.getheader("Content-Security-Policy")
        assert "unsafe" not in page.getheader("Content-Security-Policy")
        assert ask("/", Cookie=cookie, Host=f"elsewhere.invalid:{link.port}").status == 403

        assert ask("/", Cookie=cookie, Origin=f"http://127.0.0.1:{link.port + 1}").status == 403
        own, address = f"http://{link.netloc}", f"ws://{link.netloc}/api/socket"

        @contextlib.asynccontextmanager
        async def socket(key=key, cookie=cookie, origin=own):
            async with connect(address, origin=origin, additional_headers={"Cookie": cookie}, proxy=None) as opened:
                challenge = json.loads(await opened.recv())["challenge"]
                proof = hmac.new(key.encode(), f"page {challenge}".encode(), "sha256").hexdigest()
                await opened.send(json.dumps({"proofs": [proof], "challenge": "yours"}))
                assert json.loads(await opened.recv())["key"] == key
                assert json.loads(await opened.recv())["event"] == "everything"
                yield opened

        async def search(opened, arguments):
            await opened.send(f'{{"id": 1, "method": "search", "args": {arguments}}}')
            while "event" in (answer := json.loads(await opened.recv())):
                pass
            return answer

        async with socket() as opened:
            assert "result" in await search(opened, '{"text": "a"}')
            for arguments in ("{", '{"text": 1}', '{"text": "\\""}'):
                assert "error" in await search(opened, arguments)
        for wrong in (
            {"key": "other"},
            {"cookie": "a=b"},
            {"origin": None},
            {"origin": f"http://127.0.0.1:{link.port + 1}"},
        ):
            with pytest.raises((ConnectionClosed, InvalidStatus), match=r"4401|403"):
                async with socket(**wrong):
                    pass
    with create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} cannot be used" in mesh.refused("web", "--port", port)


async def test_the_team_shows_tags_and_a_permission_prompts_arguments(mesh):
    async with dashboard(mesh) as page, puppet(mesh, "ann", tags=("edit", "test")) as ann:
        row = page.locator(".teammate", has_text=ann.name)
        await expect(row).to_contain_text("edit, test")
        ann.session.blocked("Bash", "Bash: git push")
        await expect(row).to_contain_text("Bash: git push")
        assert f"Blocked: {ann.name}: Bash: git push" in await page.evaluate("notices")
