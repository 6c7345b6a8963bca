"""The daemon's process: `python -m cotal.daemon SPACE`. `cotal up` starts it."""

import asyncio
import logging
import os
import signal
import sys
from pathlib import Path

from cotal.daemon.lifecycle import READY, authority_of
from cotal.manager.service import run_manager, serve_runs
from cotal.mesh.tasks import log
from cotal.registry.service import ENROLLER_ENTRY, OPERATOR_ENTRY, run_registry
from cotal.wire.directory import Entry
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.manager import OWN_ID
from cotal.wire.rights import Rights
from cotal.workspace.files import write_text
from cotal.workspace.meshes import Mesh, find_mesh

_MANAGER_ENTRY = Entry(id=OWN_ID, name="cotal-manager", kind="service", rights=Rights("manager"))


async def run(mesh: Mesh) -> None:
    index = mesh.store / "index.sqlite"
    async with run_registry((mesh.url,), authority_of(mesh), index, open_mesh=mesh.open) as registry:
        for who, entry in (("operator", OPERATOR_ENTRY), ("enroller", ENROLLER_ENTRY)):
            write_text(mesh.creds(who), (await registry.install(entry)).text, private=True)
        login = Login(servers=(mesh.url,), credential=await registry.install(_MANAGER_ENTRY))
        async with run_manager(login, Path(mesh.root)) as manager, serve_runs(manager):
            stop = manager.tasks.failed = registry.tasks.failed
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            log.info("cotal daemon %s", READY)
            await stop.wait()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        mesh = find_mesh(sys.argv[1])
        os.chdir(mesh.folder)
        asyncio.run(run(mesh))
    except CotalError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
