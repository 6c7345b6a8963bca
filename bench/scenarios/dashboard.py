"""The dashboard's requests. The console uses the same controller."""

import contextlib
import json
import urllib.request
from urllib.parse import urlsplit

from bench.populated_mesh import WAITING
from tests.rig.browser import serving


async def run(space, clock):
    ids = {row["name"]: row["id"] for row in space.json("roster", "--all")}
    run = space.json("run", "start", space.home.write("wait.cotal.js", WAITING))["runId"]
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    async with contextlib.AsyncExitStack() as stack:
        with clock("`cotal web`, until it prints its link", grows=True):
            server = await stack.enter_async_context(serving(space.home, "web"))
        with clock("Dashboard: the page"), browser.open(server.link) as page:
            entered = urlsplit(page.url)
        origin = f"http://{entered.netloc}"
        stream = f"{origin}/api/events?{entered.fragment}"
        with clock("Dashboard: `events`, until the whole model has come", grows=True), browser.open(stream) as events:
            next(line for line in events if line.startswith(b"data:"))

        def call(method, how="", /, *, grows=False, **arguments):
            address, body = f"{origin}/api/{method}?{entered.fragment}", json.dumps(arguments).encode()
            request = urllib.request.Request(address, body, {"Origin": origin})
            with clock(f"Dashboard: `{method}` {how}".strip(), grows=grows), browser.open(request) as answer:
                return json.load(answer)["result"]

        call("conversation", "of a channel", place="#general")
        call("conversation", "of a transcript", place="#tr-w0")
        call("conversation", "of two agents", place=f"{ids['w0']} {ids['w1']}")
        call("search", text="w30 w7", grows=True)
        call("personas", grows=True)
        call("run", run=run)
        call("answer", run=run, step="/checkpoint:go#0", text="yes")
        call("cancel", run=space.json("run", "start", "wait.cotal.js")["runId"])
        call("send", "to a channel", to="#team-1", text="Hello @w1")
        call("send", "to an agent", to="w1", text="Hello")
        call("mark_read", mail=["1"])
        call("start", persona="persona1")
        call("screen", agent="persona1")
        call("pause", agent="persona1", paused=True)
        call("pause", "to go on", agent="persona1", paused=False)
        call("wake", agent=next(row["id"] for row in space.json("ps") if row["name"] == "persona1"))
        call("stop", agent="persona1")
