"""Two connectors of one session at once, as a reconnect makes them. The test stands in for Claude Code."""

import contextlib
import json
import os
import subprocess

import pytest

from cotal.hosts.claude import hooks, start_hook
from cotal.hosts.claude.launch import connector_command
from cotal.hosts.claude.routes import PLUGIN
from cotal.system.sockets import connect, listen
from tests.rig.space import eventually


@pytest.fixture
def meeting(space):
    return space.home.root / space.unique("meeting")


@pytest.fixture
def start(space, meeting):
    env = space.home.env | {"COTAL_NAME": space.unique("claude")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        command = connector_command(PLUGIN, meeting)
        yield lambda: stack.enter_context(subprocess.Popen(command, env=env, cwd=space.home.project, **pipes))


def ask(connector, method, **params):
    print(json.dumps({"id": 1, "method": method, "params": params}), file=connector.stdin, flush=True)
    return json.loads(connector.stdout.readline())["result"]


def end(connector):
    connector.stdin.close()
    assert connector.wait() == 0


async def test_a_connector_that_exits_late_leaves_its_successors_sockets_and_wake_file(meeting, start):
    folder, first, second = meeting / str(os.getpid()), start(), start()
    ask(first, "tools/list")
    await eventually((folder / hooks.WAKE_FILE).exists)
    ask(second, "tools/list")
    end(first)
    for name in (start_hook.SOCKET, start_hook.RELAY_SOCKET):
        connect(folder / name).close()
    assert (folder / hooks.WAKE_FILE).exists()


def test_a_copy_that_is_never_asked_for_its_tools_takes_no_socket_and_says_what_to_do(meeting, start):
    listed, copy = start(), start()
    ask(listed, "tools/list")
    to_person = json.loads(ask(copy, "tools/call", name=hooks.TOOL)["content"][0]["text"])
    assert "/mcp reconnect plugin:cotal:cotal" in to_person["systemMessage"]
    assert ask(copy, "tools/call", name="cotal_dm")["isError"]
    end(copy)
    connect(meeting / str(os.getpid()) / start_hook.RELAY_SOCKET).close()


def test_the_meeting_places_of_ended_sessions_are_deleted(meeting, start):
    ended, in_a_container, reconnecting = meeting / "99999998", meeting / "99999999", meeting / str(os.getppid())
    for folder in (ended, in_a_container, reconnecting):
        folder.mkdir(parents=True)
    listen(ended / start_hook.RELAY_SOCKET).close()
    with listen(in_a_container / start_hook.RELAY_SOCKET):
        ask(connector := start(), "tools/list")
        end(connector)
    assert [folder.exists() for folder in (ended, in_a_container, reconnecting)] == [False, True, True]
