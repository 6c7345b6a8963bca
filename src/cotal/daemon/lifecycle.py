"""Starts and stops a mesh's two processes. Neither is the other's child, so either can be restarted alone."""

import contextlib
import re
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from cotal import __version__
from cotal.broker.binary import find_broker
from cotal.broker.config import BrokerAddress, broker_config
from cotal.daemon import detached, integrity
from cotal.daemon.keys import MeshKeys, signing_keys_of, with_certificate
from cotal.system.files import flush_to_disk
from cotal.system.locks import locked, running_pid
from cotal.system.processes import kill_group
from cotal.system.sockets import reuse_port
from cotal.wire.addresses import DEFAULT_PORT, EVERYWHERE, LOOPBACK, is_loopback, url_for
from cotal.wire.errors import CotalError
from cotal.wire.names import check_space
from cotal.wire.text import check_utf8
from cotal.workspace.children import python_module
from cotal.workspace.files import write_text
from cotal.workspace.meshes import Mesh, load_mesh, managers_folder, read_credential

READY = "ready"
VERSION_FILE = "daemon.version"
_LOADING_FILE = "loading"


def create(mesh: Mesh, keys: MeshKeys) -> None:
    """Creates a mesh whose keys come from elsewhere."""
    check_space(mesh.space)
    if mesh.folder.exists():
        raise CotalError(
            f"This machine has a mesh {mesh.space} already: run `cotal down`, and move {mesh.folder} away.",
            "already-exists",
        )
    _check_can_serve(mesh)
    mesh.save()
    keys.install(mesh)


def up(wanted: Mesh, port: int | None) -> tuple[Mesh, bool]:
    """Starts whatever of the mesh is not running, and says whether that was anything."""
    if wanted.invitation:
        return wanted, False
    if load_mesh(wanted.space) is None:
        _check_can_serve(wanted)
        wanted.save()
    with locked(wanted.folder / "lock"):
        return _up(load_mesh(wanted.space) or wanted, wanted, port)


@contextlib.contextmanager
def loading(mesh: Mesh, port: int | None) -> Iterator[Mesh]:
    """Runs the broker alone, with one sync at the end in place of one a message. Until then the mesh cannot start."""
    marker = mesh.folder / _LOADING_FILE
    with locked(mesh.folder / "lock"):
        marker.touch()
        started = _start_broker(mesh, mesh, port)
    try:
        yield started
    finally:
        down(mesh)
    flush_to_disk(mesh.store)
    marker.unlink()


def revive(mesh: Mesh) -> bool:
    """Restarts the broker, the daemon or both. False after `cotal down`."""
    with locked(mesh.folder / "lock"):
        if not (mesh.folder / "broker.pid").exists():
            return False
        mesh = load_mesh(mesh.space) or mesh
        _up(mesh, mesh, None)
    return True


def restart_broker(mesh: Mesh) -> None:
    """Restarts the broker, unless the mesh has been stopped meanwhile."""
    with locked(mesh.folder / "lock"):
        if mesh.running:
            _replace_broker(mesh)


def _replace_broker(mesh: Mesh) -> Mesh:
    _check_can_start(mesh)
    _stop(mesh, "broker")
    return _start_broker(mesh, mesh, mesh.port)


def _up(mesh: Mesh, wanted: Mesh, port: int | None) -> tuple[Mesh, bool]:
    if (mesh.folder / _LOADING_FILE).exists():
        raise CotalError(
            f"The restore of {mesh.space} has not finished: if it was cut short, run `cotal down`, "
            f"delete {mesh.folder} and restore again.",
            "failed-precondition",
        )
    if mesh.running and not mesh.url:  # its record was lost, and with it the broker's address
        _check_can_start(wanted)
        _stop(mesh, "broker")
    if mesh.running:
        _check_same(mesh, wanted, port)
        if not _has_credentials(mesh):
            signing_keys_of(mesh)  # raises if the next daemon could not start
            _stop(mesh, "daemon")
        if mesh.pid("daemon"):
            return mesh, False
        if _needs_new_broker(mesh):
            mesh = _replace_broker(mesh)
    else:
        _check_can_serve(wanted)
        mesh = _start_broker(mesh, wanted, port)
    if not mesh.pid("daemon"):
        _start_daemon(mesh)
    return mesh, True


def _needs_new_broker(mesh: Mesh) -> bool:
    """Says whether a lone broker has another version's exports. Changing them live would drop every open pull."""
    if mesh.nodes:
        return False
    keys = signing_keys_of(mesh)
    stored = mesh.store.glob(f"accounts/{keys.space_account.public}.jwt")  # an open mesh has none
    return not all(keys.has_our_exports(file.read_bytes()) for file in stored)


def _has_credentials(mesh: Mesh) -> bool:
    """Says whether the mesh's own credentials can be read. The daemon writes them whenever it starts."""
    try:
        return all(read_credential(mesh.creds(who)) for who in ("operator", "enroller"))
    except CotalError:
        return False


def daemon_version(mesh: Mesh) -> str | None:
    """Returns the version of the daemon, or None if it is not running."""
    file = mesh.folder / VERSION_FILE
    return file.read_text(errors="replace") if mesh.pid("daemon") and file.exists() else None


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def renew_daemon(mesh: Mesh, tell: Callable[[str], None]) -> None:
    """Replaces this machine's daemon if it is older than this command. Its agents run on."""
    if _older_version(mesh) is None:
        return
    with locked(mesh.folder / "lock"):
        mesh = load_mesh(mesh.space) or mesh  # a restart of the broker saves it, and the caller's may be stale
        if (running := _older_version(mesh)) is None:  # another command has stopped or renewed it meanwhile
            return
        if _needs_new_broker(mesh):
            _check_can_start(mesh)
        _stop(mesh, "daemon")
        _up(mesh, mesh, None)
    tell(f"The daemon went from Cotal {running} to {__version__}.")


def _older_version(mesh: Mesh) -> str | None:
    """Returns the version of a daemon that is older than this command. Raises if it is newer."""
    running = daemon_version(mesh) or __version__
    if _version_numbers(running) > _version_numbers(__version__):
        raise CotalError(
            f"The mesh {mesh.space} runs Cotal {running}, which is newer than this {__version__}: upgrade, "
            "or run `cotal down` first.",
            "unsupported-version",
        )
    return None if running == __version__ else running


def down(mesh: Mesh) -> bool:
    """Says whether anything was running."""
    with locked(mesh.folder / "lock"):
        stopped = [
            _stop(mesh, "daemon"),
            *map(_stop_team, managers_folder(mesh.space).glob("*")),
            _stop(mesh, "broker"),
        ]
        (mesh.folder / "broker.pid").unlink(missing_ok=True)  # a crash leaves it, which is how `revive` can tell
        integrity.record_checksums(load_mesh(mesh.space) or mesh)
    return any(stopped)


def _stop_team(folder: Path) -> bool:
    """Stops a manager and its agents. Its next start finds them gone, as after a reboot."""
    from cotal.manager.records import Records

    stopped = [detached.end(folder / "manager.pid"), detached.end(folder / "holder.pid")]
    for record in Records(folder).load():
        if record.state != "stopped":
            record.sweep()
    for command in folder.glob("commands/*/pid"):  # a workflow's, which outlives a daemon that only restarts
        if pid := running_pid(command):
            kill_group(pid)
    return any(stopped)


def _check_same(running: Mesh, wanted: Mesh, port: int | None) -> None:
    fixed = ("host", "certificate", "credential_seconds", "identity_provider")
    same = all(getattr(running, key) == getattr(wanted, key) for key in fixed)
    if (wanted.open and not running.open) or port not in (None, running.port) or not same:
        mode = "open" if running.open else "with auth"
        raise CotalError(
            f"The mesh {running.space} is already up at {running.url}, {mode}: run `cotal down` first.", "conflict"
        )


def _check_can_start(mesh: Mesh) -> None:
    """Raises if no new broker could start, so that a running one is not stopped for nothing."""
    find_broker()
    _check_can_serve(mesh)
    with_certificate(mesh)


def _check_can_serve(mesh: Mesh) -> None:
    check_utf8(mesh.root, "rename that folder")
    check_utf8(str(mesh.folder), "set COTAL_HOME to another folder")
    if _free_port(mesh.host, 0) is None:
        raise CotalError(f"{mesh.host} is not an address of this machine: give another with --host.")
    address = str(socket.getaddrinfo(mesh.host, 0, type=socket.SOCK_STREAM)[0][4][0])
    if is_loopback(address) and not is_loopback(mesh.host):  # as Debian's /etc/hosts has it for a machine's own name
        raise CotalError(
            f"Here {mesh.host} means {address}, which no other machine reaches: "
            "give --host an outside address or 0.0.0.0, or correct /etc/hosts."
        )
    if mesh.certificate:
        from cotal.broker import certificates

        certificates.check(*mesh.certificate, mesh.host)


def _free_port(host: str, port: int) -> int | None:
    with contextlib.suppress(OSError, OverflowError):
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            reuse_port(probe)
            probe.bind(address)
            return int(probe.getsockname()[1])
    return None


def _start_broker(before: Mesh, wanted: Mesh, asked: int | None) -> Mesh:
    """Starts the broker, on its last port if it can, so that agents and other machines find it again."""
    program, config, log = find_broker(), wanted.store / "broker.conf", wanted.folder / "broker.log"
    keys = signing_keys_of(wanted)
    integrity.verify_checksums(wanted)
    mesh, certificate = with_certificate(wanted)
    if integrity.remove_damaged_accounts(mesh, keys) or not _has_credentials(mesh):
        _stop(mesh, "daemon")  # a new one is ready only once it has made them again
    fsync = not (wanted.folder / _LOADING_FILE).exists()
    asked = asked or (before.port if certificate and before.url.startswith("tls:") else None)
    for candidate in (asked,) if asked else (before.port or DEFAULT_PORT, 0, 0):
        if (port := _free_port(mesh.host, candidate)) is None:
            continue
        listener = BrokerAddress(
            name=mesh.node_name,
            host=mesh.host,
            port=port,
            certificate=certificate,
            open=mesh.open,
            token=mesh.token,
            nodes=mesh.nodes,
        )
        write_text(config, broker_config(keys, mesh.store, log, listener, fsync=fsync), private=True)
        reached_at = LOOPBACK if mesh.host in EVERYWHERE else mesh.host
        started = replace(mesh, url=url_for(reached_at, port, tls=certificate is not None))
        if started != before:
            _stop(mesh, "daemon")
        started.save()
        integrity.forget_checksums(mesh)
        said = detached.launch(mesh.folder, "broker", [program, "-c", str(config)], "Listening for client connections")
        if said is None:
            return started
        if ": bind: " not in said:  # another program has taken the port meanwhile
            raise CotalError(f"The broker did not start ({said}): see {log}.", "unavailable")
    raise CotalError(f"Port {asked or DEFAULT_PORT} is not free: choose another with --port.", "conflict")


def _start_daemon(mesh: Mesh) -> None:
    if said := detached.launch(
        mesh.folder, "daemon", python_module("cotal.daemon", mesh.space), f"cotal daemon {READY}"
    ):
        raise CotalError(f"The daemon did not start ({said}): see {mesh.folder / 'daemon.log'}.", "unavailable")


def _stop(mesh: Mesh, name: str) -> bool:
    return detached.end(mesh.folder / f"{name}.pid")
