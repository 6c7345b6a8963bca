"""Machines for a test: network namespaces of its own on one switch, which reach nothing else. Linux only."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator

import psutil

from tests.rig import standin
from tests.rig.home import Home
from tests.rig.space import Space

_NEW_NETWORK = 0x40000000
_IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


def _call(name: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name} failed: run this through scripts/test, on Linux")


@contextlib.contextmanager
def _coming_back() -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as before:  # noqa: PTH123
        try:
            yield
        finally:
            _call("setns", before.fileno(), _NEW_NETWORK)


class Namespace:
    """It lasts until it is closed and its last process has ended."""

    def __init__(self) -> None:
        with _coming_back():
            _call("unshare", _NEW_NETWORK)
            self.descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.ip("link set lo up")

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """Sockets and processes that this thread makes in the block belong to the namespace."""
        with _coming_back():
            _call("setns", self.descriptor, _NEW_NETWORK)
            yield

    def ip(self, *commands: str) -> None:
        with self.inside():
            subprocess.run([_IP, "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)

    def close(self) -> None:
        os.close(self.descriptor)


class Machine(Space):
    """A home with an address. Its commands run in its namespace, and its default host is the stand-in."""

    def __init__(self, home: Home, switch: Namespace, number: int) -> None:
        super().__init__(home)
        self.address, self._switch, self._port = f"192.0.2.{number}", switch, f"port{number}"
        self.namespace = Namespace()
        self.inside = self.namespace.inside
        self._started: list[subprocess.Popen] = []
        there = f"/proc/{os.getpid()}/fd/{self.namespace.descriptor}"
        switch.ip(f"link add name {self._port} type veth peer name eth0 netns {there}")
        self.namespace.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")
        self.plug_in()
        standin.configure(home)

    def plug_in(self) -> None:
        self._switch.ip(f"link set {self._port} master switch up")

    def unplug(self) -> None:
        """Packets vanish, and neither end is told."""
        self._switch.ip(f"link set {self._port} nomaster")

    def run(self, *arguments, **options) -> subprocess.CompletedProcess:
        with self.inside():
            return super().run(*arguments, **options)

    def serve(self, *arguments: str) -> None:
        self._up_arguments = ("--host", self.address, *arguments)
        self.up()

    def invited(self, other: "Machine", name: str, *arguments: str) -> None:
        other.cotal("status", COTAL_LINK=self.cotal("invite", name, *arguments).strip())

    def start(self, *argv, stdout=subprocess.DEVNULL, **env: str) -> subprocess.Popen:
        with self.inside():
            process = subprocess.Popen(
                list(map(str, argv)), env=self.home.env | env, cwd=self.home.project, stdout=stdout, text=True
            )
        self._started.append(process)
        return process

    def shut_down(self) -> None:
        self.home.close_terminals()
        for process in self._started:
            with process, contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.run("down")
        self.namespace.close()


@contextlib.contextmanager
def machines(count: int, *hosts: str) -> Iterator[list[Machine]]:
    with contextlib.ExitStack() as stack:
        switch = stack.enter_context(contextlib.closing(Namespace()))
        switch.ip("link add name switch up type bridge")
        made = []
        for number in range(1, count + 1):
            made.append(Machine(stack.enter_context(Home(*hosts)), switch, number))
            stack.callback(made[-1].shut_down)
        try:
            yield made
        except Exception as error:
            for machine in made:
                for log in machine.home.path.glob(".cotal/meshes/*/*.log"):
                    lines = [line for line in log.read_text().splitlines() if "[INF]" not in line]
                    error.add_note("\n".join([f"{log.name} on {machine.address}:", *lines[-12:]]))
            raise
