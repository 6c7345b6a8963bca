"""`cotal go` inside tmux or cmux: the agent here, the console beside it, and a window for each teammate."""

import asyncio
import contextlib
import os
import sys

from msgspec.structs import replace

from cotal.cli.attach import MeshTerminal, watch
from cotal.cli.output import note
from cotal.cli.start import report_spawn, whereabouts
from cotal.hosts.spawning import LaunchRequest
from cotal.manager.local import default_name, is_supervising, send_spawn
from cotal.manager.requests import operator_spawn
from cotal.manager.runtimes import find_runtime
from cotal.mesh.client import Client, connect
from cotal.mesh.managers import Managers
from cotal.wire import limits, manager
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from cotal.workspace.children import python_module
from cotal.workspace.meshes import Mesh
from cotal.workspace.project import cotal_home


async def go_in_multiplexer(mesh: Mesh, launch: LaunchRequest, runtime: str, key: str, *, exact_name: bool) -> int:
    """Starts a managed agent and attaches to it. Its teammates inherit its runtime, and `key` finds it again."""
    here = sys.stdin.isatty() and sys.stdout.isatty()
    wait = 1 if here else limits.JOIN_SECONDS  # its start-up may ask something, and the operator is here to answer
    request = operator_spawn(launch, runtime, exact_name=exact_name, window=not here)
    request = replace(request, wait=wait, key=key, fresh=True)
    async with connect(mesh.login("operator")) as client:
        pin = await _manager_inside(client, mesh, runtime) if find_runtime(runtime).inside_only else None
        spawned = await send_spawn(client, request, pin)
        agent = spawned.agent
        if here:
            note(f"Starting {agent.name}. {whereabouts(agent, mesh.space)}")
            async with contextlib.AsyncExitStack() as stack:
                console = _cotal("console", "--space", mesh.space, "--as-operator")
                try:
                    await stack.enter_async_context(find_runtime(runtime)(mesh.space, os.environ).beside(console))
                except CotalError as error:  # such as a window too small to split, which is no reason to stop
                    note(f"The console is not shown. {error}")
                await watch(MeshTerminal(Managers(client), agent.id, agent.manager), agent.name)
            return 0
    return report_spawn(spawned, mesh.space)


def _cotal(*arguments: str) -> tuple[str, ...]:
    """Returns a command line for a new window, which has the multiplexer's environment and not this one."""
    return "env", f"COTAL_HOME={cotal_home()}", *python_module("cotal", *arguments)


async def _manager_inside(client: Client, mesh: Mesh, runtime: str) -> str:
    """Returns the name of a manager that runs in a window of its own, which is opened if need be."""
    me = await client.directory.me()
    name = default_name(me, runtime)
    if not await is_supervising(client, name):
        command = _cotal("supervise", "--runtime", runtime, "--space", mesh.space, "--root", mesh.root)
        await find_runtime(runtime)(mesh.space, os.environ).open(name, command)
    for _ in range(10 * limits.JOIN_SECONDS):  # a manager has no presence to announce it
        try:
            await Managers(client).call_nearest(manager.PS, Nothing(), me, name)
            return name
        except CotalError:
            await asyncio.sleep(0.1)
    raise CotalError(
        f"The manager did not start in {runtime}: try `cotal supervise --runtime {runtime}`.", "unavailable"
    )
