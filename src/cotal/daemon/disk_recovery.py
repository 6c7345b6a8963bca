"""After a full disk the broker refuses to write until it is restarted. The daemon restarts it once there is room."""

import asyncio
import shutil
import sys

from cotal.daemon import lifecycle
from cotal.mesh.accounts import broker_trouble
from cotal.mesh.link import Link
from cotal.mesh.nursery import log
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.workspace.children import python_module
from cotal.workspace.meshes import Mesh, named_mesh

_EVERY_SECONDS = 2


async def recover_from_full_disk(mesh: Mesh, system: Link) -> None:
    while True:
        await asyncio.sleep(_EVERY_SECONDS)
        try:
            trouble = await broker_trouble(system, mesh.node_name)
        except CotalError:
            continue  # a broker that is away will be started afresh anyway
        if "no space left" in trouble and shutil.disk_usage(mesh.store).free > limits.DISK_ROOM_BYTES:
            log.warning("Restarting the broker, now that there is room: %s", trouble)
            # In a process of its own, or the broker would inherit the lock that says that the daemon is running.
            restart = await asyncio.create_subprocess_exec(*python_module(__name__, mesh.space))
            await restart.wait()


if __name__ == "__main__":
    lifecycle.restart_broker(named_mesh(sys.argv[1]))
