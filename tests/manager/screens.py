"""Waiting on terminals and processes."""

import asyncio
import contextlib
import re

import psutil


async def shows(terminal, pattern):
    """Read a terminal until its output matches."""
    seen, offset = b"", None
    async with asyncio.timeout(60):
        while not (match := re.search(pattern.encode(), seen)):
            output = await terminal.read(offset)
            assert output.data or output.exit is None, f"it exited without showing {pattern!r}: {seen!r}"
            seen, offset = seen + output.data, output.offset
    return match


async def until(condition):
    """For a change in another program, which sends no event."""
    async with asyncio.timeout(60):
        while not (result := condition()):
            await asyncio.sleep(0.05)
    return result


def is_live(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes(team):
    """Finds every process in the team's home, except a living daemon's command server, which comes and goes."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if "cotal.cli.server" in process.cmdline() and process.ppid() == team.pids["daemon"]:
                continue
            if process.environ().get("HOME") == str(team.home.path) and process.pid != psutil.Process().pid:
                found.add(process.pid)
    return found
