"""Asking, searching and the claim check before an edit."""

import contextlib
import itertools
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import partial

from bench.peers import BODY
from bench.row import Row, now, side_by_side, timed
from bench.seed import encoded, texts
from bench.stdio import Mcp, connector, dm_wake_ms
from cotal.features.search.service import WordIndex
from cotal.hosts.claude.launch import connector_command
from cotal.hosts.claude.routes import LAUNCHED
from cotal.mesh.streams import Record
from cotal.registry.index import Index
from cotal.wire.messages import Sender
from cotal.wire.subjects import Stream, Subjects
from tests.rig.home import Home
from tests.rig.space import Space

PAUSE = 0.1
CHANNELS = 50
QUERIES = {
    "a word in most of them": "w1",
    "three common words": "w1 w2 w3",
    "a common phrase": '"w1 w2"',
    "a rare word": "w19000",
    "a prefix of 100 words": "w150*",
}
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


def fill(space, count):
    """Writes straight into the stopped daemon's index, since a million fsyncs would take a quarter of an hour."""
    space.kill("daemon")
    index, subjects = Index(None, None, next(space.state.glob("*store/index.sqlite"))), Subjects(space.name)
    index.derived.append(WordIndex())
    index._open()  # on this thread
    lines, stamp = texts(1), datetime.now(UTC).isoformat()

    def record(seq):
        channel = f"room{seq % CHANNELS}"
        data = encoded(Sender("local.operator"), next(lines), channel=channel)
        return Record(subjects.chat("local.operator", channel), seq, data, stamp)

    with contextlib.closing(index.db):
        for start in range(1, count, 500):
            with index.db:
                index._add(Stream.CHAT, [record(seq) for seq in range(start, start + 500)])
    space.up()


def measure(small):
    rounds, count = (5, 10_000) if small else (41, 1_000_000)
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
            yield Row("`cotal_ask` of a program that answers at once", "ms", asked, "a one-way DM", sent, at_most=3)

        server, files = connector_command(LAUNCHED, home.root), itertools.count()
        with Mcp(server, home.env | {"COTAL_NAME": "editor"}, home.project) as editor:
            editor.call("cotal_status")

            def hook_ms(tool):
                time.sleep(PAUSE)
                hook = {"hook_event_name": "PreToolUse", "prompt_id": "1", "tool_name": tool}
                return timed(lambda: editor.call("hook", **hook, file_path=f"{home.project}/src/{next(files)}.py"))

            edit, read = side_by_side(rounds, lambda: hook_ms("Edit"), lambda: hook_ms("Read"))
            assert len(space.json("claims")) == rounds + 1
            yield Row("What the claim check adds to an edit", "ms", edit - read, "limit", 2, at_most=1)

        fill(space, count)
        narrow = space.persona("narrow", allowSubscribe=["room1", "room2"], subscribe=[])
        with connector(home, "wide") as everything, connector(home, narrow) as two_channels:

            def search_ms(reader, query):
                return lambda: timed(lambda: reader.call("cotal_search", query=query))

            for reader in (everything, two_channels):
                assert "w1" in reader.call("cotal_search", query="w1")
            for what, query in QUERIES.items():
                slower = max(side_by_side(rounds // 4, search_ms(everything, query), search_ms(two_channels, query)))
                yield Row(f"Search of {count:,} messages for {what}", "ms", slower, "limit", 100, at_most=1)
