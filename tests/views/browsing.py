"""A person at the dashboard, in the real Chromium."""

import contextlib
from urllib.parse import urlsplit

from playwright.async_api import expect

from tests.rig.browser import chromium, serving
from tests.rig.space import TIMEOUT

RECORD_NOTIFICATIONS = """
    window.notices = []
    document.hasFocus = () => false
    window.Notification = class {
        static permission = "granted"
        constructor(title, { body }) { notices.push(`${title}: ${body}`) }
    }
"""


@contextlib.asynccontextmanager
async def dashboard(mesh, *flags):
    """A page that has entered. It must raise no error, and ask only its own server for only the dashboard's files."""
    async with serving(mesh.home, "web", *flags) as server, chromium() as browser:
        page, errors, asked = await (await browser.new_context()).new_page(), [], []
        page.set_default_timeout(TIMEOUT * 1000)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda said: errors.append(said.text) if "Content Security" in said.text else None)
        page.on("request", lambda request: asked.append(urlsplit(request.url)))
        await page.add_init_script(RECORD_NOTIFICATIONS)
        await page.goto(server.link)
        await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        page.server = server
        yield page
        assert not errors, errors
        assert {url.netloc for url in asked} == {urlsplit(server.link).netloc}
        assert not [url for url in asked if "pixel" in url.path]


def need_row(page, text):
    return page.get_by_role("region", name="Needs you").get_by_role("listitem").filter(has_text=text)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def terminal(within):
    return within.frame_locator("iframe").locator(".xterm-rows")


async def visit(page, name):
    await page.get_by_role("navigation").get_by_role("link", name=name).first.click()
