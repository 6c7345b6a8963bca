"""Asking, and the claim check before an edit."""

import contextlib
import itertools
import subprocess
import sys
import time
from functools import partial

from bench.peers import BODY
from bench.row import Row, now, side_by_side, timed
from bench.stdio import Mcp, connector, dm_wake_ms
from cotal.hosts.claude.launch import connector_command
from cotal.hosts.claude.routes import LAUNCHED
from tests.rig.home import Home
from tests.rig.space import Space

PAUSE = 0.1
ECHO = """
import asyncio, cotal

async def main():
    async with cotal.join("echo") as me:
        print(flush=True)
        async for message in me.messages():
            await message.reply(message.text)

asyncio.run(main())
"""


@contextlib.contextmanager
def responder(home):
    with subprocess.Popen([sys.executable, "-c", ECHO], env=home.env, cwd=home.project, stdout=subprocess.PIPE) as echo:
        try:
            echo.stdout.readline()
            yield
        finally:
            echo.terminate()


def measure(small):
    rounds = 5 if small else 41
    with Home() as home, Space(home) as space:
        with connector(home, "ann") as ann, connector(home, "bob", COTAL_CHANNEL="1") as bob, responder(home):
            ann.call("cotal_status"), bob.call("cotal_status")

            dm_ms = partial(dm_wake_ms, ann, bob, PAUSE)

            def ask_ms():
                time.sleep(PAUSE)
                start = now()
                answer = ann.call("cotal_ask", to="echo", text=BODY)
                took = now() - start
                assert 'from="echo"' in answer
                return took * 1000

            asked, sent = side_by_side(rounds, ask_ms, dm_ms)
            yield Row("`cotal_ask` answered at once", "ms", asked, "a one-way DM", sent, at_most=3)

        server, files = connector_command(LAUNCHED, home.root), itertools.count()
        with Mcp(server, home.env | {"COTAL_NAME": "editor"}, home.project) as editor:
            editor.call("cotal_status")

            def hook_ms(tool):
                time.sleep(PAUSE)
                hook = {"hook_event_name": "PreToolUse", "prompt_id": "1", "tool_name": tool}
                return timed(lambda: editor.call("hook", **hook, file_path=f"{home.project}/src/{next(files)}.py"))

            edit, read = side_by_side(rounds, lambda: hook_ms("Edit"), lambda: hook_ms("Read"))
            assert len(space.json("claims")) == rounds + 1
            yield Row("What the claim check adds to an edit", "ms", edit - read, "limit", 2, at_most=1, minor=True)
