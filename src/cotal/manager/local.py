"""Finding the managers that run on this machine, and handing one of them a launch."""

from msgspec.structs import replace

from cotal.manager.runtimes import find_runtime
from cotal.mesh.client import Client
from cotal.mesh.managers import Managers
from cotal.system.locks import running_pid
from cotal.wire import manager
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.names import check_token, name_key
from cotal.workspace.meshes import load_mesh, managers_folder
from cotal.workspace.shared_shells import share_shell


def manager_here(space: str) -> str:
    """Returns the id of this machine's manager: the daemon's, or on an invited machine a `cotal supervise`."""
    mesh = load_mesh(space)
    if mesh and not mesh.invitation:
        return mesh.manager
    if running := _running_managers(space):
        return min(running)
    raise CotalError("No manager runs on this machine: start one with `cotal supervise`, or pass --on.", "unavailable")


def _running_managers(space: str) -> list[str]:
    return [file.parent.name for file in managers_folder(space).glob("*/manager.pid") if running_pid(file)]


async def manager_with_windows(client: Client, runtime: str | None) -> str | None:
    """Returns a `cotal supervise` that runs here to open windows, unless the launch asks for a runtime of its own."""
    running = _running_managers(client.link.login.space)
    if len(running) < 2 or (runtime and not find_runtime(runtime).inside_only):
        return None
    windowed = await Managers(client).with_windows(await client.directory.me())
    return next((entry.id for entry in windowed if entry.id in running), None)


async def send_spawn(client: Client, request: manager.SpawnRequest, pin: str | None = None) -> manager.Spawned:
    """Sends a launch to the manager `pin`, or else to this machine's, since it names this machine's folders."""
    space, me = client.link.login.space, await client.directory.me()
    request = replace(request, shell=await share_shell(space))
    return await Managers(client).call_nearest(manager.spawning(request), request, me, pin or manager_here(space))


def manager_name(name: str) -> str:
    return f"manager-{check_token(name, 'manager name', 64)}"


def default_name(me: Principal, runtime: str) -> str:
    """Names a manager after its machine too, since it would take over from any other of its name on the mesh."""
    return manager_name(f"{name_key(me.name)[:40]}-{runtime}" if me.machine else runtime)


async def is_supervising(client: Client, name: str) -> bool:
    """Tells whether the manager of this name runs on this machine."""
    entry = await client.directory.by_name(name)
    return bool(entry and entry.id in _running_managers(client.link.login.space))
