"""Programs in ConPTY, through the terminal holder."""

import os
import sys

import psutil
import pytest

from cotal.manager.terminals.client import Terminals
from cotal.manager.terminals.screen import screen_text
from cotal.system.locks import is_locked, running_pid
from cotal.system.process_tree import running
from cotal.wire.errors import CotalError
from tests.rig.space import eventually

ORPHAN = """
import subprocess, sys
parent = "import subprocess, sys; print(subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'], " \
    "creationflags=subprocess.DETACHED_PROCESS, stdout=subprocess.DEVNULL).pid)"
print("orphan", subprocess.check_output([sys._base_executable, "-c", parent], text=True).strip(), "is alone")
input()
"""
LEAVING = """
import asyncio
from cotal.system import signals
async def main():
    asked = asyncio.Event()
    signals.on_terminate(lambda _: asked.set())
    print("listening")
    await asked.wait()
    print("left in good order")
asyncio.run(main())
"""


@pytest.fixture
async def terminals(tmp_path):
    async with Terminals(tmp_path) as opened:
        yield opened
        for name in await opened.pids():
            await opened[name].forget()
    await eventually(lambda: not is_locked(tmp_path / "holder.pid"))


async def start(terminals, code, *arguments):
    await terminals.start("t", (sys.executable, "-c", code, *arguments), dict(os.environ), sys.prefix)
    return terminals["t"]


async def shown(terminal, text):
    async def screen():
        return seen if text in (seen := screen_text(await terminal.snapshot())) else None

    return await eventually(screen)


async def orphan_of(terminal):
    return psutil.Process(int((await shown(terminal, "is alone")).split()[1]))


async def test_a_program_has_a_console_and_its_last_words_and_status_are_kept(terminals):
    code = "import os, sys; print(os.isatty(0), *os.get_terminal_size(), sys.argv[1]); print(input('?')[::-1]); exit(7)"
    terminal = await start(terminals, code, 'a "b" & ü')
    size = (await terminal.snapshot()).size
    assert f'True {size.columns} {size.rows} a "b" & ü' in await shown(terminal, "?")
    await terminal.write("señor\r".encode())
    last = await terminal.wait()
    assert (last.exit, screen_text(last).split()[-1]) == (7, "roñes")


async def test_a_missing_program_is_refused(terminals, tmp_path):
    with pytest.raises(CotalError, match="Could not run nothing"):
        await terminals.start("t", ("nothing",), dict(os.environ), tmp_path)


async def test_a_graceful_stop_lets_our_own_process_leave(terminals):
    terminal = await start(terminals, LEAVING)
    await shown(terminal, "listening")
    await terminal.stop(graceful=True)
    last = await terminal.wait()
    assert (last.exit, screen_text(last).splitlines()[-1]) == (0, "left in good order")


@pytest.mark.parametrize("ending", ["exit", "graceful", "hard"])
async def test_a_detached_orphan_ends_with_its_terminal(terminals, ending):
    terminal = await start(terminals, ORPHAN)
    orphan = await orphan_of(terminal)
    await (terminal.write(b"\r") if ending == "exit" else terminal.stop(graceful=ending == "graceful"))
    await terminal.wait()
    assert not running(orphan)


async def test_a_killed_holder_takes_every_process_along(terminals, tmp_path):
    orphan = await orphan_of(await start(terminals, ORPHAN))
    psutil.Process(running_pid(tmp_path / "holder.pid")).kill()
    await eventually(lambda: not running(orphan))
