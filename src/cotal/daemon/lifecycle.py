"""Starts and stops a mesh's two processes. Neither is the other's child, so either can be restarted alone."""

import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from cotal.broker.authority import Authority
from cotal.broker.binary import find_broker
from cotal.broker.config import broker_config
from cotal.wire.errors import CotalError
from cotal.workspace.files import read_text, write_text
from cotal.workspace.locks import holder, locked
from cotal.workspace.meshes import Mesh, load_mesh, managers_folder

DEFAULT_PORT = 4222
READY = "ready"
_START_SECONDS = 120  # a large store takes a while to open
_STOP_SECONDS = 30


def authority_of(mesh: Mesh) -> Authority:
    file = mesh.store / "secret"
    if not file.exists():
        if (mesh.store / "jetstream").exists():
            raise CotalError(f"{file} is missing, and the stored mail cannot be opened without it: restore it.")
        write_text(file, os.urandom(32).hex(), private=True)
    return Authority(bytes.fromhex(read_text(file)), mesh.space)


def up(wanted: Mesh, port: int | None) -> tuple[Mesh, bool]:
    """Starts whatever of the mesh is not running, and says whether that was anything."""
    if load_mesh(wanted.space) is None:
        wanted.save()
    with locked(wanted.folder / "lock"):
        mesh = load_mesh(wanted.space) or wanted
        if mesh.running:
            _check_same(mesh, wanted, port)
            if mesh.pid("daemon"):
                return mesh, False
        else:
            if wanted.open != mesh.open:
                _stop(mesh, "daemon")
            moved = not Path(mesh.root).is_dir()
            mesh = _start_broker(replace(mesh, open=wanted.open, root=wanted.root if moved else mesh.root), port)
        if not mesh.pid("daemon"):
            _start_daemon(mesh)
    return mesh, True


def down(mesh: Mesh) -> bool:
    """Says whether anything was running."""
    with locked(mesh.folder / "lock"):
        stopped = [
            _stop(mesh, "daemon"),
            *map(_stop_team, managers_folder(mesh.space).glob("*")),
            _stop(mesh, "broker"),
        ]
    return any(stopped)


def _stop_team(folder: Path) -> bool:
    """Needs no running manager: its next start finds the agents gone, as after a reboot."""
    from cotal.manager.records import Records

    stopped = [_end(folder / "manager.pid"), _end(folder / "holder.pid")]
    for record in Records(folder).load():
        if record.agent.state != "stopped":
            record.sweep()
    return any(stopped)


def _port(mesh: Mesh) -> int | None:
    return int(mesh.url.rpartition(":")[2]) if mesh.url else None


def _check_same(running: Mesh, wanted: Mesh, port: int | None) -> None:
    if (wanted.open and not running.open) or port not in (None, _port(running)):
        mode = "open" if running.open else "with auth"
        raise CotalError(
            f"The mesh {running.space} is already up at {running.url}, {mode}: run `cotal down` first.", "conflict"
        )


def _free_port(port: int) -> int | None:
    with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", port))
        return int(probe.getsockname()[1])
    return None


def _start_broker(mesh: Mesh, asked: int | None) -> Mesh:
    """On the port of last time if it can, so that running agents find it again."""
    program, config, log = find_broker(), mesh.store / "broker.conf", mesh.folder / "broker.log"
    for candidate in (asked,) if asked is not None else (_port(mesh) or DEFAULT_PORT, 0, 0):
        if (port := _free_port(candidate)) is None:
            continue
        write_text(config, broker_config(authority_of(mesh), mesh.store, port, open_mesh=mesh.open), private=True)
        started = replace(mesh, url=f"nats://127.0.0.1:{port}")
        if started.url != mesh.url:
            _stop(mesh, "daemon")
        started.save()
        said = _launch(mesh, "broker", [program, "-c", str(config)], "Listening for client connections")
        if said is None:
            return started
        if "address already in use" not in said:
            raise CotalError(f"The broker did not start ({said}): see {log}.", "unavailable")
    raise CotalError(f"Port {asked or DEFAULT_PORT} is not free: choose another with --port.", "conflict")


def _start_daemon(mesh: Mesh) -> None:
    if said := _launch(
        mesh, "daemon", [sys.executable, "-P", "-m", "cotal.daemon", mesh.space], f"cotal daemon {READY}"
    ):
        raise CotalError(f"The daemon did not start ({said}): see {mesh.folder / 'daemon.log'}.", "unavailable")


def _launch(mesh: Mesh, name: str, argv: Sequence[str], ready: str) -> str | None:
    """Starts a detached process and waits until it logs `ready`. If it does not, gives its last words."""
    log = mesh.folder / f"{name}.log"
    with locked(mesh.folder / f"{name}.pid") as lock, log.open("ab") as output, log.open(errors="replace") as reader:
        reader.seek(0, os.SEEK_END)
        os.ftruncate(lock, 0)
        os.set_inheritable(lock, True)
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            *((os.POSIX_SPAWN_DUP2, output.fileno(), stream) for stream in (1, 2)),
        ]
        pid = os.posix_spawnp(argv[0], list(argv), os.environ, file_actions=streams, setsid=True)
        os.write(lock, str(pid).encode())
        said = ""

        def settled() -> bool:
            nonlocal said
            ended = os.waitpid(pid, os.WNOHANG)[0] != 0
            said += reader.read()
            return ended or ready in said

        if not _within(_START_SECONDS, settled):
            os.kill(pid, signal.SIGKILL)
            return f"it was not ready after {_START_SECONDS} seconds"
    return None if ready in said else (said.strip().splitlines() or ["it said nothing"])[-1]


def _within(seconds: float, done: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _stop(mesh: Mesh, name: str) -> bool:
    return _end(mesh.folder / f"{name}.pid")


def _end(pid_file: Path) -> bool:
    if (pid := holder(pid_file)) is None:
        return False
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
            os.kill(pid, signal.SIGCONT)
        if _within(_STOP_SECONDS, lambda: holder(pid_file) is None):
            break
    return True
