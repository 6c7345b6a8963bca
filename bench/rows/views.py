"""The console in a terminal and the dashboard in Chromium, in front of a crowd that never stops talking."""

import asyncio
import contextlib
import os
import statistics
import subprocess
import termios
import time

import psutil

from bench.row import Row, now
from bench.talking import talking
from cotal.mesh.client import connect
from cotal.mesh.outbox import Outbox
from tests.rig.browser import chromium, serving
from tests.rig.home import Home
from tests.rig.space import COTAL, TIMEOUT, Space

PAUSE = 0.25  # between samples, about as fast as a person acts
QUIET = "quiet"  # a channel for the timed posts, since the feed scrolls past a post within one frame

# `shown` gives the time at which the first frame with the text has been drawn.
WATCH_FOR = """text => {
    window.shown = new Promise(done => new MutationObserver((_, observer) => {
        if (!document.querySelector("main").textContent.includes(text)) return
        observer.disconnect()
        requestAnimationFrame(() => setTimeout(() => done(Date.now())))
    }).observe(document.body, { childList: true, subtree: true, characterData: true }))
}"""
COUNT_FRAMES = """seconds => new Promise(done => {
    const pen = document.querySelector("canvas").getContext("2d"), clear = pen.clearRect
    let frames = 0
    pen.clearRect = (...area) => (frames++, clear.apply(pen, area))
    setTimeout(() => done(frames / seconds), seconds * 1000)
})"""


class Screen:
    """The console on a pseudo-terminal, whose raw output is searched: an emulator would be slower than the console."""

    def __init__(self, home):
        self.master, slave = os.openpty()
        termios.tcsetwinsize(slave, (40, 120))
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        self.process = subprocess.Popen([COTAL, "console"], env=home.env, cwd=home.project, **streams)
        os.close(slave)
        self._output, self._grown = b"", asyncio.Event()
        asyncio.get_running_loop().add_reader(self.master, self._read)

    def _read(self):
        self._output = self._output[-100_000:] + os.read(self.master, 1 << 16)
        self._grown.set()

    async def ms_until(self, text, action):
        self._output, began = b"", now()
        await action()
        async with asyncio.timeout(TIMEOUT):
            while text.encode() not in self._output:
                self._grown.clear()
                await self._grown.wait()
        return (now() - began) * 1000

    async def key_ms(self, key, text):
        async def press():
            os.write(self.master, key.encode())

        return await self.ms_until(text, press)

    def close(self):
        asyncio.get_running_loop().remove_reader(self.master)
        self.process.kill()
        self.process.wait()
        os.close(self.master)


async def median(rounds, sample):
    return statistics.median([await asyncio.sleep(PAUSE) or await sample(number) for number in range(rounds)])


async def memory_row(what, read_mb, seconds):
    """Measures growth in memory, from when the tables are full to the same time later."""
    await asyncio.sleep(seconds)
    before = await read_mb()
    await asyncio.sleep(seconds)
    return Row(f"{what} after a further {seconds} s", "MB", await read_mb(), "before", before, at_most=1.1, minor=True)


def resident(pid):
    async def read_mb():
        return psutil.Process(pid).memory_info().rss / 1e6

    return read_mb


async def console_rows(home, outbox, rounds, seconds):
    with contextlib.closing(Screen(home)) as screen:
        await screen.key_ms("", "Quit")
        yield await memory_row("Console's memory", resident(screen.process.pid), seconds)
        took = await median(rounds, lambda n: screen.key_ms(*(("3", "Threads"), ("1", "Agents"))[n % 2]))
        yield Row("Console: switching tabs", "ms", took, "limit", 100, at_most=1, minor=True)
        await screen.key_ms("2", "the first post")
        took = await median(rounds, lambda n: screen.ms_until(f"mark{n}", lambda: outbox.post(QUIET, f"mark{n}")))
        yield Row("Console: a post, until drawn", "ms", took, "limit", 100, at_most=1)


async def web_rows(home, outbox, rounds, seconds):
    async with serving(home, "web") as server, chromium() as browser:
        page = await browser.new_page()
        await page.goto(server.link)
        devtools = await page.context.new_cdp_session(page)

        async def heap_mb():
            await devtools.send("HeapProfiler.collectGarbage")
            return (await devtools.send("Runtime.getHeapUsage"))["usedSize"] / 1e6

        async def ms_until(text, action):
            await page.evaluate(WATCH_FOR, text)
            began = time.time() * 1000
            await action()
            return await asyncio.wait_for(page.evaluate("shown"), TIMEOUT) - began

        for row in await asyncio.gather(
            memory_row("Dashboard's server memory", resident(server.pid), seconds),
            memory_row("Dashboard's page heap", heap_mb, seconds),
        ):
            yield row
        pages = (("3", "No runs yet"), ("1", "Feed"))
        took = await median(rounds, lambda n: ms_until(pages[n % 2][1], lambda: page.keyboard.press(pages[n % 2][0])))
        yield Row("Dashboard: switching pages", "ms", took, "limit", 100, at_most=1, minor=True)
        await page.get_by_role("navigation").get_by_role("link", name=f"#{QUIET}").click()
        took = await median(rounds, lambda n: ms_until(f"web{n}", lambda: outbox.post(QUIET, f"web{n}")))
        yield Row("Dashboard: a post, until painted", "ms", took, "limit", 100, at_most=1)
        await page.get_by_role("link", name="Graph").click()
        await page.wait_for_selector("canvas")
        frames = await page.evaluate(COUNT_FRAMES, min(seconds, 10))
        yield Row("Graph, with no GPU", "frames a second", frames, "floor", 30, at_least=1, minor=True)


async def measure(small):
    agents, per_second, rounds, seconds = (20, 20, 4, 1) if small else (500, 200, 20, 40)
    with Home() as home, Space(home) as space:
        async with connect(space.login()) as client, talking(space, agents, per_second):
            outbox = Outbox(client, await client.directory.me())
            await outbox.post(QUIET, "the first post")
            for rows in (console_rows, web_rows):
                async for row in rows(home, outbox, rounds, seconds):
                    yield row
