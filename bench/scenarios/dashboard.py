"""The dashboard's requests. The console uses the same controller."""

import contextlib
import hmac
import json
import re
import urllib.request
from urllib.parse import urlsplit

from websockets.sync.client import connect

from bench.populated_mesh import WAITING
from tests.rig.browser import serving


async def run(project, clock):
    space = project.space
    ids = {row["name"]: row["id"] for row in space.json("roster", "--all")}
    run = space.json("run", "start", space.home.write("wait.cotal.js", WAITING))["runId"]
    cookies = urllib.request.HTTPCookieProcessor()
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
    async with contextlib.AsyncExitStack() as stack:
        with clock("`cotal web`, until it prints its link", grows=True):
            server = await stack.enter_async_context(serving(space.home, "web"))
        with clock("Dashboard: the page"), browser.open(server.link) as page:
            entered = urlsplit(page.url)
        headers = [("Cookie", f"{cookie.name}={cookie.value}") for cookie in cookies.cookiejar]
        with clock("Dashboard: `events`, until the whole model has come", grows=True):
            address, origin = f"ws://{entered.netloc}/api/socket", f"http://{entered.netloc}"
            options = {"additional_headers": headers, "proxy": None, "max_size": None}
            socket = stack.enter_context(connect(address, origin=origin, **options))
            key, challenge = entered.fragment.removeprefix("key="), json.loads(socket.recv())["challenge"]
            proof = hmac.new(key.encode(), f"page {challenge}".encode(), "sha256").hexdigest()
            socket.send(json.dumps({"proofs": [proof], "challenge": "any"}))
            next(frame for frame in map(json.loads, socket) if frame.get("event") == "everything")

        def call(method, how="", /, *, grows=False, **arguments):
            with clock(f"Dashboard: `{method}` {how}".strip(), grows=grows):
                socket.send(json.dumps({"id": 1, "method": method, "args": arguments}))
                answer = next(frame for frame in map(json.loads, socket) if "event" not in frame)
            assert "error" not in answer, answer
            return answer["result"]

        call("conversation", "of a channel", place="#general")
        call("conversation", "of a transcript", place="#tr-w0")
        call("conversation", "of two agents", place=f"{ids['w0']} {ids['w1']}")
        call("search", text="w30 w7", grows=True)
        call("personas", grows=True)
        call("run", run=run)
        call("answer", run=run, step="/checkpoint:go#0", texts=["yes"])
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
        call("unread", mail=["1"])
        task = re.search(r"T\d+", call("add_task", to="", text="Review"))[0]
        call("task", task=task)
        call("reassign_task", task=task, to="w1")
        call("close_task", task=task, done=True, text="Done")
        call("closed_tasks", grows=True)
        call("usage", grows=True)
        call("diff", tree=call("worktrees", grows=True)[0]["key"])
