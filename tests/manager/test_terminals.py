import asyncio
import signal
import stat

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.manager.terminals.client import Terminals
from cotal.manager.terminals.protocol import Snapshot
from cotal.manager.terminals.screen import CLEAR, Scrollback, screen_text
from cotal.manager.terminals.window import window_command
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.terminal import Size
from tests.manager.screens import is_live, shows, until

FAMILY = """
import os, signal, time
def child(*, orphan=False, session=False, bare=False):
    if os.fork() == 0:
        if session: os.setsid()
        if orphan and os.fork(): os._exit(0)
        signal.signal(signal.SIGTERM, signal.SIG_IGN), signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.write(1, b"<%d>" % os.getpid())
        os.execve("/bin/sleep", ["sleep", "600"], {} if bare else os.environ)
child(), child(orphan=True, session=True), child(orphan=True, bare=True), child(session=True, bare=BARE)
input()
"""
FOUR_PIDS = r"<(\d+)>" * 4


async def test_an_exit_keeps_its_status_and_last_output(run):
    last = await (await run(r"printf 'old\r\033[K\033[31mno such session\033[0m\n'; exit 3")).wait()
    assert (last.exit, screen_text(last)) == (3, "no such session")


async def test_a_program_gets_input_its_size_and_a_controlling_terminal(run):
    terminal = await run('read line </dev/tty; echo "got $line at $(stty size)"; read again')
    await terminal.resize(Size(30, 90))
    await terminal.write(b"hello\r")
    await shows(terminal, "got hello at 30 90")
    await terminal.write(b"\x03")
    assert (await terminal.wait()).exit == -signal.SIGINT
    with pytest.raises(CotalError, match="has exited"):
        await terminal.write(b"more")


async def test_a_missing_program_is_refused_and_leaves_no_terminal(terminals, tmp_path):
    with pytest.raises(CotalError, match="Could not run no-such-host"):
        await terminals.start("t", ("no-such-host",), {}, tmp_path)
    assert await terminals.pids() == {}


@pytest.mark.parametrize("how", ["graceful", "hard", "exit"])
async def test_the_end_of_a_program_takes_all_its_processes_along(run, how):
    bystander = await run("echo $$; exec sleep 600")
    terminal = await run(FAMILY.replace("BARE", str(how != "exit")), python=True)
    pids = [int(pid) for pid in (await shows(terminal, FOUR_PIDS)).groups()]
    await (terminal.write(b"\r") if how == "exit" else terminal.stop(how == "graceful"))
    assert (await terminal.wait()).exit == {"graceful": -signal.SIGTERM, "hard": -signal.SIGKILL, "exit": 0}[how]
    assert not any(map(is_live, pids))
    assert is_live(int((await shows(bystander, r"(\d+)\r"))[1]))


async def test_a_hard_stop_cuts_short_a_graceful_one(run):
    terminal = await run("trap 'echo asked' TERM; echo ready; while :; do sleep 0.1; done")
    await shows(terminal, "ready")
    await terminal.stop(graceful=True)
    await shows(terminal, "asked")
    await terminal.stop(graceful=False)
    assert (await terminal.wait()).exit == -signal.SIGKILL


async def test_the_holder_outlives_its_client_and_leaves_with_its_last_program(tmp_path):
    async with Terminals(tmp_path) as first:
        pid = await first.start("outlives", ("cat",), {"PATH": "/usr/bin:/bin"}, tmp_path)
        assert await first.start("outlives", ("cat",), {}, tmp_path) == pid
    holder = psutil.Process(pid).ppid()
    assert stat.S_IMODE((tmp_path / "holder.sock").stat().st_mode) == 0o600
    async with Terminals(tmp_path) as second:
        assert await second.pids() == {"outlives": pid}
        await second["outlives"].forget()
    await until(lambda: not is_live(holder))
    assert (tmp_path / "holder.log").read_text() == ""


async def test_a_flood_is_bounded_and_holds_up_no_other_terminal(run):
    flood, quiet = await run("yes 0123456789012345678901234567890123456789"), await run("cat")
    offset = 0
    while offset < 3 * limits.MIB:
        output = await flood.read(offset)
        assert len(output.data) <= limits.SCROLLBACK_BYTES + len(CLEAR)
        offset = output.offset
    await quiet.write(b"still here\r")
    await shows(quiet, "still here")


async def test_an_unwatched_program_gets_its_cursor_query_answered_once(run):
    script = "import os, tty; tty.setraw(0); os.write(1, b'\\x1b[6n'); print(os.read(0, 20)[1:])"
    last = await (await run(script, python=True)).wait()
    assert screen_text(last) == "b'[1;1R'"
    assert b"[6n" not in last.data


async def test_a_window_repaints_types_resizes_and_ends_with_the_agent(run, terminals, tmp_path):
    agent = await run('echo earlier; read line; echo "got $line at $(stty size)"; read line')
    await shows(agent, "earlier")
    await terminals.start("window", window_command(agent), {}, tmp_path)
    window = terminals["window"]
    await shows(window, "earlier")
    await window.resize(Size(21, 77))
    async with asyncio.timeout(60):
        while (await agent.snapshot()).size != Size(21, 77):
            await asyncio.sleep(0.05)
    await window.write(b"hi\r")
    await shows(window, "got hi at 21 7[67]")
    await agent.stop(graceful=True)
    assert (await window.wait()).exit == 0


@given(st.lists(st.binary(max_size=400)), st.integers(min_value=0, max_value=3000))
def test_a_reader_gets_exactly_what_it_missed_or_a_repaint(chunks, offset):
    scrollback, everything = Scrollback(keep=1000), b"".join(chunks)
    for chunk in chunks:
        scrollback.append(chunk)
    offset = min(offset, len(everything))
    got = scrollback.since(offset)
    assert got == everything[offset:] or (len(everything) - offset > 700 and CLEAR in got)


def test_a_repaint_restores_dropped_modes_and_asks_the_terminal_nothing():
    scrollback = Scrollback(keep=1000)
    scrollback.append(b"\x1b[?1049;2004h\x1b[?25l\x1b[>1u\x1b[?25h" + b"line\n" * 500)
    scrollback.append(b"a\x1b[c\x1b]11;?\x07\x1b[?u\x1b]52;c;aGk=\x07b")
    repaint = scrollback.since(None)
    assert repaint.startswith(b"\x1b[?1049h\x1b[?2004h\x1b[?25h\x1b[>1u" + CLEAR)
    assert repaint.endswith(b"line\nab")


@given(
    st.lists(st.sampled_from([*(bytes([c]) for c in b"\x1b[?>;019HJKmrAd@\n\r\x07]P x"), b"\x1b[", "é界\x9b".encode()]))
)
def test_any_output_becomes_a_screen_without_control_characters(pieces):
    assert screen_text(Snapshot(b"".join(pieces), Size(5, 20), None)).replace("\n", "").isprintable()


def test_a_repaint_restores_each_screens_keyboard_modes():
    scrollback = Scrollback(keep=1000)
    scrollback.append(b"\x1b[>1u\x1b[>7u\x1b[<u\x1b[?1049h\x1b[=5;1u\x1b=" + b"line\n" * 500)
    assert scrollback.since(None).startswith(b"\x1b[>1u\x1b[?1049h\x1b=\x1b[=5;1u" + CLEAR)


async def test_ctrl_s_freezes_no_program(run):
    terminal = await run('echo ready; read line; echo "still printing"; read line')
    await shows(terminal, "ready")
    await terminal.write(b"\x13\r")
    await shows(terminal, "still printing")


@pytest.mark.parametrize("broken", ["psutil.Process.environ", "psutil.pids"])
async def test_an_unexpected_error_in_the_holder_ends_no_other_program(broken, run, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(f"import psutil\ndef fail(*_): raise SystemError\n{broken} = fail")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    stopped, bystander = await run("cat"), await run("cat")
    await stopped.stop(graceful=True)
    assert (await stopped.wait()).exit < 0
    await bystander.write(b"still here\r")
    await shows(bystander, "still here")
