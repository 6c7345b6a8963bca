"""The real Chromium, found on PATH, with everything off that would make it ask for another host."""

import asyncio
import contextlib
import shutil
import subprocess

from playwright.async_api import async_playwright, expect

from tests.rig.space import COTAL, TIMEOUT

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@contextlib.asynccontextmanager
async def chromium():
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH: run scripts/test, which installs it"
    expect.set_options(timeout=TIMEOUT * 1000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS, timeout=TIMEOUT * 2000)
        try:
            yield browser
        finally:
            await browser.close()


@contextlib.asynccontextmanager
async def serving(home, *arguments):
    """Runs a command that serves the dashboard, and gives its process with the link that it printed."""
    process = await asyncio.create_subprocess_exec(
        *(COTAL, *map(str, arguments), "--no-open"), env=home.env, cwd=home.project, stdout=subprocess.PIPE
    )
    try:
        process.link = (await asyncio.wait_for(process.stdout.readline(), 2 * TIMEOUT)).decode().strip()
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await asyncio.wait_for(process.communicate(), TIMEOUT)
