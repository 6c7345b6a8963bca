"""Agents on Windows: a managed stand-in's whole life, and the real hosts that can run without a terminal UI."""

import asyncio
import contextlib
import json
import signal
import subprocess

import psutil
import pytest

import cotal
from cotal.manager.terminals.client import Terminals
from cotal.manager.terminals.screen import screen_text
from cotal.system.process_tree import find_tree, running
from cotal.system.processes import ask_to_stop
from tests.rig import claude, gemini, pi, standin
from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import Hold, call, say
from tests.rig.space import COTAL, TIMEOUT, Space, eventually
from tests.rig.standin import ask

HOSTILE = 'Say "&echo>made& %PATH% !PATH! ^ | señor\nin two lines\\'


@pytest.fixture(scope="module")
def model():
    with Model() as model:
        yield model


@pytest.fixture(scope="module")
def shared_space(model):
    with Home() as home:
        home.env["PATH"] += r";Z:\npm"
        standin.configure(home)
        claude.configure(home, model)
        gemini.configure(home, model)
        pi.configure(home, model)
        with Space(home) as space:
            yield space


@contextlib.contextmanager
def foreground(space, *arguments):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "bufsize": 0}
    with subprocess.Popen([COTAL, "spawn", *arguments], env=space.home.env, cwd=space.home.project, **streams) as spawn:
        try:
            yield spawn
        finally:
            spawn.kill()


@contextlib.asynccontextmanager
async def attached(space, name, folder):
    """Runs `cotal attach` in a console of its own, and presses the detach key after the block."""
    async with Terminals(folder) as terminals:
        await terminals.start("person", (COTAL, "attach", name), space.home.env, space.home.project)
        yield (person := terminals["person"])
        await person.write(b"\x1d")
        assert (await person.wait()).exit == 0


async def shows(terminal, text):
    async def is_shown():
        return text in screen_text(await terminal.snapshot())

    await eventually(is_shown)


def is_idle(space, name):
    return (name, "idle") in {(one["name"], one["status"]) for one in space.json("roster")}


def row(space, name):
    return next((row for row in space.json("ps", "--all") if row["name"] == name), None)


async def test_a_managed_agents_whole_life(space):
    name = space.persona("worker", "keys")
    space.cotal("start", name, "--prompt", HOSTILE, MY_SECRET="x")
    launch = json.loads(await ask(name, "launch"))
    assert launch["spec"]["prompt"] == HOSTILE and launch["cwd"] == str(space.home.project)
    assert {"SYSTEMROOT", "USERPROFILE", "TEMP"} <= launch["env"].keys() and "MY_SECRET" not in launch["env"]
    assert f"{name} has joined" in space.cotal("attach", name, "--print")

    space.kill("daemon")
    space.up()
    assert json.loads(await ask(name, "launch"))["pid"] == launch["pid"]

    child = psutil.Process(int(await ask(name, "child")))
    await ask(name, "crash")
    await eventually(lambda: row(space, name)["state"] == "stopped")
    assert not running(child)

    space.cotal("resume", name)
    again = json.loads(await ask(name, "launch"))
    assert again["spec"]["resume"]["session"] == f"session-{launch['pid']}"
    processes = [psutil.Process(again["pid"]), psutil.Process(int(await ask(name, "child")))]
    space.cotal("stop", name)
    assert not any(map(running, processes))
    assert not list((space.home.state / "launches").iterdir())


def test_a_failed_launch_shows_its_last_words(space):
    done = space.run("start", space.persona("broken", "print no such model\nexit 3"))
    assert done.returncode and "with status 3" in done.stderr and "no such model" in done.stderr


@pytest.mark.parametrize("prompt", [HOSTILE, HOSTILE * 300], ids=["short", "too long for a command line"])
async def test_claude_code_behind_npms_batch_file_gets_a_dm_and_answers_it(space, model, prompt):
    marker, friend = space.unique("persona") + ".", space.unique("friend")
    name, script, hold = space.persona("agent", marker), model.script(marker), Hold(call("cotal_roster"))
    secret, plain = space.state / "store/secret", space.home.write("plain.txt", "An ordinary file.")
    reads = call("Read", file_path=str(secret)) + call("Read", file_path=str(plain))
    script.on("in two lines", reads, call("cotal_dm", to=friend, text="I am here"), hold)
    script.on("plums", call("cotal_dm", to=friend, text="Noted"), say("All done."))
    async with cotal.join(friend) as me, asyncio.timeout(150), asyncio.TaskGroup() as tasks:
        spawn = ("spawn", name, "--agent", "claude", "--opt", "allowedTools=Read", "--prompt", prompt)
        printed = tasks.create_task(asyncio.to_thread(space.cotal, *spawn))
        assert (await me.receive()).text == "I am here"
        sent = await me.dm(name, f"plums {HOSTILE}")
        await hold.reached()
        hold.release()
        answer = await me.receive()
    assert (answer.text, answer.reply_to) == ("Noted", sent.id) and "All done." in printed.result()
    assert prompt in script.requests[0].text and "señor" in (await script.saw("plums")).new
    assert (
        "An ordinary file." in script.requests[-1].text and secret.read_text().strip() not in script.requests[-1].text
    )
    assert not (space.home.project / "made").exists()


async def test_an_idle_claude_code_is_woken_by_a_dm(space, model):
    marker = space.unique("persona") + "."
    name, script = space.persona("agent", marker), model.script(marker)
    script.on("pears", call("cotal_dm", to="asker", text="Noted"))
    streaming = [
        f"--opt={option}" for option in ("input-format=stream-json", "output-format=stream-json", "verbose=true")
    ]
    with foreground(space, name, "--agent", "claude", *streaming) as spawn:
        spawn.stdin.write(b'{"type": "user", "message": {"role": "user", "content": "Hello"}}\n')
        await script.saw("Hello")
        await eventually(lambda: is_idle(space, name))
        assert await ask(name, "pears") == "Noted"
        spawn.stdin.close()
        assert spawn.wait(TIMEOUT) == 0


async def test_a_killed_sidecar_leaves_no_host_behind(space, model):
    name = space.persona("agent")
    with foreground(space, name, "--agent", "pi", "--opt", "mode=rpc") as spawn:
        await eventually(lambda: is_idle(space, name))
        [host] = (process for process in psutil.process_iter() if process.name() == "node.exe")
        psutil.Process(host.ppid()).kill()
        await eventually(lambda: not running(host))
        assert spawn.wait(TIMEOUT) != 0


async def test_a_foreground_agent_that_is_asked_to_stop_ends_its_host(space):
    name = space.persona("agent")
    with foreground(space, name, "--agent", "pi", "--opt", "mode=rpc") as spawn:
        await eventually(lambda: is_idle(space, name))
        [host] = (process for process in psutil.process_iter() if process.name() == "node.exe")
        ask_to_stop(spawn.pid)
        assert spawn.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert not running(host) and not is_idle(space, name)


async def test_an_acp_agent_takes_a_typed_prompt_and_a_dm(space, model, tmp_path):
    marker = space.unique("persona") + "."
    name, script = space.persona("agent", marker), model.script(marker)
    script.on("dates", call("dm", to="asker", text="Noted"))
    space.cotal("start", name, "--agent", "gemini")
    assert await ask(name, "dates") == "Noted"
    async with attached(space, name, tmp_path) as person:
        await shows(person, "dates")
        await person.write("señor\r".encode())
        await script.saw("señor")
    space.cotal("stop", name)


async def test_attach_shows_an_agent_types_into_it_and_detaches(space, tmp_path):
    name = space.persona("worker", "keys")
    space.cotal("start", name)
    async with attached(space, name, tmp_path) as person:
        await shows(person, "joined")
        await person.write("señor\r".encode())
        await shows(person, "typed señor")
    assert await ask(name, "hello") == f"{name} heard: hello"
    space.cotal("stop", name, "--force")


async def test_pi_behind_npms_batch_file_is_woken_by_a_dm_and_ends_with_a_stop(space, model):
    marker = space.unique("persona") + "."
    name, script = space.persona("agent", marker), model.script(marker)
    script.on("figs", call("cotal_dm", to="asker", text="Noted"))
    space.cotal("start", name, "--agent", "pi", "--opt", "mode=rpc")
    processes = find_tree(row(space, name)["pid"], None)
    assert "node.exe" in {process.name() for process in processes}
    assert await ask(name, "figs") == "Noted"
    space.cotal("stop", name)
    assert not any(map(running, processes))
