"""All that is stored can be reached from the dashboard, and the dashboard can always be reached again."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect
from websockets import serve

import cotal
from tests.rig.browser import chromium, serving
from tests.rig.space import TIMEOUT, eventually
from tests.views.browsing import button, dashboard, need_row, visit
from tests.views.scenes import talker

pytestmark = pytest.mark.slow

RECORD_LABELS = """() => {
    window.ends = []
    const { clearRect, roundRect, fillText, moveTo, lineTo } = CanvasRenderingContext2D.prototype
    Object.assign(CanvasRenderingContext2D.prototype, {
        clearRect(...area) { if (!this.canvas.isConnected) window.labels = {}; clearRect.apply(this, area) },
        moveTo(...at) { ends.push(at); moveTo.apply(this, at) },
        lineTo(...at) { ends.push(at); lineTo.apply(this, at) },
        roundRect(...box) { this.box = box.slice(0, 4); roundRect.apply(this, box) },
        fillText(text, ...at) { labels[text] = this.box; fillText.call(this, text, ...at) },
    })
}"""
LINE_REACHES = """name => {
    const [left, top, width] = labels[name]
    return ends.some(([x, y]) => Math.abs(x - left - width / 2) < 1 && Math.abs(y - top) < 40)
}"""


async def test_a_hit_opens_in_place_and_every_message_can_be_paged_to(mesh):
    channel = mesh.unique("room")
    texts = [f"pager {number}" for number in range(330)]
    texts[11] += " 我们需要修复数据库的问题"
    async with talker(mesh, "ann", channel) as ann, dashboard(mesh) as page:
        for text in texts:
            await ann.send(text, channel)
        posts, search = page.locator(".post .markdown"), page.get_by_label("Search messages")
        await search.fill("数据库")
        await page.keyboard.press("Enter")
        await expect(posts).to_have_text([texts[11]])
        await page.get_by_role("main").get_by_role("link", name=f"#{channel}").click()
        await expect(page.locator(".post.found")).to_contain_text(texts[11])
        await expect(page.locator(".post.found")).to_be_in_viewport()
        for last in (120, 220, 320, 329):
            await button(page, "Show later").click()
            await expect(posts.last).to_have_text(texts[last])
        assert (await posts.all_inner_texts())[-329:] == texts[1:]

        await visit(page, f"#{channel}")
        await expect(page.locator(".post.found")).to_have_count(0)

        async def scrolled_to_the_start():
            await page.get_by_role("log").evaluate("log => log.scrollTo(0, -log.scrollHeight)")
            return await page.get_by_text("This is the first").count()

        await eventually(scrolled_to_the_start)
        assert await posts.all_inner_texts() == texts

        await search.fill("pager")
        await page.keyboard.press("Enter")
        for shown in range(50, 330, 50):
            await expect(posts).to_have_count(shown)
            await button(page, "Show more").click()
        await expect(posts).to_have_count(330)
        assert sorted(await posts.all_inner_texts()) == sorted(texts)


async def test_old_threads_and_old_unread_mail_are_listed_and_a_long_question_is_whole(mesh):
    async with talker(mesh, "early") as early, talker(mesh, "noisy") as noisy:
        await early.dm("operator", "Background. " * 1_000 + "So which is it?")
        for number in range(35):
            await noisy.anycast(f"{noisy.name}-role{number}", "anyone?")
        for number in range(110):
            await noisy.dm("operator", f"noise {number}")
        async with dashboard(mesh) as page:
            await expect(need_row(page, noisy.name).filter(has_text="and 109 earlier")).to_be_visible()
            await button(need_row(page, early.name), "Reply").click()
            await expect(page.get_by_label("What you are replying to")).to_contain_text("So which is it?")
            await page.keyboard.press("Escape")
            await page.get_by_role("navigation").get_by_role("button", name="more").click()
            await visit(page, f"{early.name} ↔ operator")
            await expect(page.locator(".post")).to_contain_text("4,015 more characters")
        mesh.cotal("inbox")


async def test_a_draft_outlasts_its_row_a_visit_elsewhere_and_a_reload(mesh):
    async with talker(mesh, "ann") as ann, dashboard(mesh) as page:
        await ann.dm("operator", "Shall I?")
        await button(need_row(page, "Shall I?"), "Reply").click()
        await page.keyboard.type("Half a")
        mesh.cotal("inbox")
        await expect(page.locator(".need", has_text="Shall I?")).to_have_count(0)
        await page.keyboard.type(" thought")
        await page.keyboard.press("Escape")
        await visit(page, f"{ann.name} ↔ operator")
        composer = page.get_by_label(f"Message to {ann.name}")
        await expect(composer).to_have_value("Half a thought")
        await page.keyboard.press("Tab")
        await expect(composer).to_be_focused()
        await page.reload()
        await expect(composer).to_have_value("Half a thought")
        await page.keyboard.type("m\n")
        assert (await ann.receive()).text == "Half a thought"
        await expect(composer).to_have_value("")
        await page.reload()
        await expect(composer).to_have_value("")


async def test_mentions_are_found_have_receipts_and_are_answered_in_the_channel(mesh):
    channel = mesh.unique("room")
    async with talker(mesh, "ann", channel) as ann, talker(mesh, "bob", channel) as bob, dashboard(mesh) as page:
        await ann.send("Your call", channel, mentions=["operator"])
        await need_row(page, "Your call").get_by_role("link").click()
        await expect(page.locator(".post", has_text="Your call")).to_be_visible()
        await page.get_by_label(f"Message to #{channel}").fill(f"(@{ann.name}'s right),@{bob.name}x `@{bob.name}`")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_contain_text(f"mentioning {ann.name}.")
        await expect(page.get_by_role("status")).to_contain_text(f"@{bob.name}x is nobody's name")
        receipt = page.locator(".post", has_text="right").locator(".receipt")
        await expect(receipt).to_contain_text(f"@{ann.name} stored")
        assert (await ann.receive()).mentioned
        ann.finish()
        await expect(receipt).to_contain_text(f"@{ann.name} shown")

        await ann.send("| " + " | ".join(["configuration"] * 5) + " |\n" + "|---" * 5 + "|", channel)
        await page.set_viewport_size({"width": 390, "height": 700})
        assert (await page.locator("th").first.bounding_box())["height"] < 35
        assert await page.locator("main").evaluate("main => main.scrollWidth") <= 390
        await page.keyboard.press("Escape")
        await page.keyboard.press("1")
        await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        await expect(need_row(page, "Your call")).to_have_count(0)


@pytest.mark.long
async def test_cleared_history_goes_and_a_hung_daemon_shows_a_banner_that_stays_in_view(own_space):
    async with dashboard(own_space) as page:
        own_space.cotal("send", "msg", "general", "a secret")
        await expect(page.get_by_label("Feed")).to_contain_text("a secret")
        tab = await page.context.new_page()
        await tab.goto(f"{page.url}#/place/%23general")
        await expect(tab.locator(".post")).to_contain_text("a secret")
        own_space.cotal("history", "clear", "--force")
        for each in (page, tab):
            await expect(each.locator(".post")).to_have_count(0)

        await page.set_viewport_size({"width": 390, "height": 300})
        os.kill(own_space.pids["daemon"], signal.SIGSTOP)
        try:
            await expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")
            assert await page.locator("main").evaluate("main => (main.scrollTo(0, 9999), main.scrollTop)") > 100
            await expect(page.get_by_role("alert")).to_be_in_viewport(ratio=0.9)
        finally:
            os.kill(own_space.pids["daemon"], signal.SIGCONT)
        await expect(page.get_by_role("alert")).to_have_count(0)


@contextlib.asynccontextmanager
async def tunnel(port):
    """Forwards another port to this one, as `ssh -L` does, and yields it."""

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def forward(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(near_reader, far_writer), copy(far_reader, near_writer))

    with contextlib.closing(await asyncio.start_server(forward, "127.0.0.1", 0)) as server:
        yield server.sockets[0].getsockname()[1]


async def test_whoever_got_in_once_gets_back_in_until_they_are_signed_out(mesh):
    async with chromium() as browser:
        page = await (await browser.new_context()).new_page()
        async with serving(mesh.home, "web") as first:
            await page.goto(first.link)
            await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
            bookmark = page.url
        await expect(page.get_by_role("alert")).to_contain_text("does not answer")
        async with serving(mesh.home, "web") as again:
            await expect(page.get_by_role("alert")).to_have_count(0)
            kept = await page.context.storage_state()
            kept["cookies"] = [cookie for cookie in kept["cookies"] if cookie["expires"] > 0]  # as after a restart
            restarted = await (await browser.new_context(storage_state=kept)).new_page()
            await restarted.goto(bookmark)
            await expect(restarted.get_by_role("heading", name="Overview")).to_be_visible()

            stranger, port = await (await browser.new_context()).new_page(), urlsplit(again.link).port
            await stranger.goto(bookmark)
            await expect(stranger.locator("body")).to_contain_text("Run `cotal web`")
            link = mesh.cotal("web", "--no-open").strip()
            assert urlsplit(link).port == port
            async with tunnel(port) as near:
                await stranger.goto(link.replace(f"127.0.0.1:{port}", f"localhost:{near}"))
                await expect(stranger.get_by_role("heading", name="Overview")).to_be_visible()
                await stranger.context.close()

            mesh.cotal("web", "--sign-out")
            await expect(page.get_by_role("alert")).to_contain_text("not signed in")
            assert (await restarted.reload()).status == 401


async def test_a_program_that_takes_the_port_meanwhile_gets_nothing_of_use(mesh):
    cookies, refused = [], asyncio.Event()

    def serve_a_page(connection, request):
        cookies.append(request.headers.get("Cookie"))
        return None if request.path == "/api/socket" else connection.respond(200, "Another program")

    async def pose_as_the_dashboard(socket):
        await socket.send(json.dumps({"challenge": "any"}))
        proof = json.loads(await socket.recv())["proofs"][0]
        await socket.send(json.dumps({"proof": proof, "key": "made up", "tabKey": "made up"}))
        await socket.send(json.dumps({"event": "changes", "changes": []}))
        await socket.wait_closed()
        refused.set()

    async with dashboard(mesh) as page:
        await button(page, "Message").click()
        await page.get_by_label("Text").fill("an unsent secret")
        await page.keyboard.press("Escape")
        page.server.kill()
        await page.server.wait()
        async with serve(pose_as_the_dashboard, "127.0.0.1", urlsplit(page.url).port, process_request=serve_a_page):
            await asyncio.wait_for(refused.wait(), TIMEOUT)
            await expect(page.get_by_role("alert")).to_contain_text("does not answer")
            await (returning := await page.context.new_page()).goto(page.url)
            stored = await returning.evaluate("JSON.stringify([localStorage, sessionStorage])")
            assert cookies[-1] and "draft" in stored and "secret" not in stored
            taken = await page.context.storage_state()
        async with serving(mesh.home, "web"):
            other = await (await page.context.browser.new_context(storage_state=taken)).new_page()
            await other.goto(page.url)
            await expect(other.locator("body")).to_contain_text("not signed in")
            await expect(page.get_by_role("alert")).to_have_count(0)
            await returning.reload()
            await button(returning, "Message").click()
            await expect(returning.get_by_label("Text")).to_have_value("an unsent secret")


async def test_the_graph_names_everyone_apart_has_the_operator_and_zooms(own_space):
    names = [f"{part}-builder" for part in ("ui", "api", "db", "docs", "ci", "auth", "cache", "mail", "pay", "log")]
    names += ["builder", "lead", "reviewer"]
    async with contextlib.AsyncExitStack() as stack:
        for name in names:
            await stack.enter_async_context(cotal.join(name, subscribe=["general"]))
        own_space.cotal("send", "dm", "lead", "Hello")
        page = await stack.enter_async_context(dashboard(own_space))
        await page.evaluate(RECORD_LABELS)
        await page.keyboard.press("2")

        async def labels():
            drawn = await page.evaluate("window.labels ?? {}")
            return drawn.keys() >= {*names, "operator"} and drawn

        before = await eventually(labels)
        for (left, top, width, height), (x, y, wide, high) in itertools.combinations(before.values(), 2):
            assert left + width <= x or x + wide <= left or top + height <= y or y + high <= top
        await page.wait_for_function(LINE_REACHES, arg="operator")
        await button(page, "Zoom out").click()
        spread = "Math.max(...Object.values(labels).map(box => box[1]))"
        await page.wait_for_function(f"() => {spread} < {max(box[1] for box in before.values()) - 30}")
