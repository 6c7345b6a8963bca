"""The daemon's process: `python -m cotal.daemon SPACE`. `cotal up` starts it."""

import asyncio
import logging
import os
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path

from msgspec.structs import replace

from cotal import __version__, startup
from cotal.broker.signing import SigningKeys
from cotal.daemon.disk_recovery import recover_from_full_disk
from cotal.daemon.keys import signing_keys_of
from cotal.daemon.lease import Lease
from cotal.daemon.lifecycle import READY, VERSION_FILE
from cotal.daemon.notifier import notifying
from cotal.manager.service import Manager, run_manager, serve_runs
from cotal.mesh.admin import Streams
from cotal.mesh.link import Link
from cotal.mesh.nursery import Nursery, log
from cotal.registry.service import ENROLLER_ENTRY, OPERATOR_ENTRY, Registry, run_registry, system_link, trusted_login
from cotal.system import signals
from cotal.system.relay_server import offer_server
from cotal.wire import limits
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.rights import Rights
from cotal.workspace.children import python_module
from cotal.workspace.files import write_text
from cotal.workspace.meshes import Mesh, named_mesh

_RETRY_SECONDS = 0.5


def _manager_entry(mesh: Mesh) -> Principal:
    return Principal(
        id=mesh.manager, name=f"cotal-{mesh.manager.partition('.')[2]}", kind="service", rights=Rights("manager")
    )


class Daemon:
    def __init__(self, mesh: Mesh, keys: SigningKeys) -> None:
        self._mesh = mesh
        self._keys = keys
        self._login = mesh.login_with(keys.own_credential(_manager_entry(mesh)))
        self._stop = asyncio.Event()
        self._manager: asyncio.Future[Manager] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        write_text(self._mesh.folder / VERSION_FILE, __version__)
        for who, entry in (("operator", OPERATOR_ENTRY), ("enroller", ENROLLER_ENTRY)):
            write_text(self._mesh.creds(who), self._keys.own_credential(entry).text, private=True)
        async with system_link(self._mesh, self._keys) as system:
            system.nursery.start(recover_from_full_disk(self._mesh, system))
            system.nursery.start(offer_server(self._mesh.folder, python_module("cotal.cli.server")))
            await (self._in_a_cluster() if self._mesh.nodes else self._alone())

    async def _until_stopped(self) -> None:
        signals.on_stop(lambda _: self._stop.set())
        log.info("cotal daemon %s", READY)
        await self._stop.wait()

    async def _install(self, registry: Registry) -> None:
        managers = [_manager_entry(replace(self._mesh, url=url)) for url in self._mesh.servers]
        for entry in (OPERATOR_ENTRY, ENROLLER_ENTRY, *managers):
            await registry.install(entry)

    async def _alone(self) -> None:
        async with run_registry(self._mesh, self._keys) as registry:
            await self._install(registry)
            async with (
                run_manager(self._login, Path(self._mesh.root)) as manager,
                serve_runs(manager),
                notifying(self._mesh),
            ):
                await self._until_stopped()

    async def _in_a_cluster(self) -> None:
        """Runs this node's manager, and the registry and the runs for as long as it holds the lease."""
        async with Nursery() as nursery:
            nursery.start(self._manage())
            nursery.start(self._stand_by())
            await self._until_stopped()

    async def _manage(self) -> None:
        while not self._manager.done():
            try:
                async with run_manager(self._login, Path(self._mesh.root)) as manager:
                    self._manager.set_result(manager)
                    await asyncio.Future()
            except CotalError as error:
                if self._manager.done():
                    raise
                log.debug("The manager waits for the registry: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _stand_by(self) -> None:
        while True:
            try:
                async with Link(trusted_login(self._mesh, self._keys)) as link:
                    await Streams(link, len(self._mesh.nodes)).create_all()
                    await Lease(link, self._mesh.manager).hold(self._lead)
                log.warning("This daemon has lost the lease, and stands by")
            except CotalError as error:
                log.info("This daemon waits for the cluster: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _lead(self) -> None:
        async with run_registry(self._mesh, self._keys) as registry:
            await self._install(registry)
            async with serve_runs(await asyncio.shield(self._manager)), notifying(self._mesh):
                log.info("This daemon serves the registry")
                await asyncio.Future()


async def _run(mesh: Mesh) -> None:
    await Daemon(mesh, signing_keys_of(mesh)).run()


def main() -> None:
    startup.finish()
    try:
        mesh = named_mesh(sys.argv[1])
        os.chdir(mesh.folder)
        rotating = RotatingFileHandler("daemon.log", "a", limits.LOG_BYTES, limits.LOGS_KEPT, encoding="utf-8")
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[rotating])
        asyncio.run(_run(mesh))
    except CotalError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
