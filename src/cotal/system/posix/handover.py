"""The server takes its standard streams from a stand-in.

It runs `beside` the host and waits in `take_over`. The host starts this file in its place, as
`python -IS handover.py SOCKET COMMAND...`, which hands on its pipes and variables, or runs COMMAND if nobody waits.
"""

import marshal
import os
import signal
import socket
import sys
from pathlib import Path

_WAIT_SECONDS = 60
_LOOK_SECONDS = 0.25
_PID_BYTES = 4


def beside(server: tuple[str, ...], host: tuple[str, ...]) -> tuple[str, ...]:
    """Returns a command that becomes `host`, and has `server` as a child."""
    words = " ".join(f'"${{{number}}}"' for number in range(1, len(server) + 1))
    return ("/bin/sh", "-c", f'{words} >/dev/null 2>&1 & shift {len(server)}; exec "$@"', "cotal", *server, *host)


def stand_in(path: str, server: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the command for the host to run in place of `server`."""
    return (sys.executable, "-IS", __file__, path, *server)


def take_over(listener: socket.socket, host: int) -> bool:
    """Waits for the stand-in, and takes its pipes, folder and variables. Gives up if the host ends, or takes long."""
    listener.settimeout(_LOOK_SECONDS)
    for _ in range(int(_WAIT_SECONDS / _LOOK_SECONDS)):
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            if os.getppid() != host:
                break
        else:
            _adopt(connection)
            return True
    return False


def _adopt(connection: socket.socket) -> None:
    for number, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with connection.makefile("rb") as stream:
        folder, variables = marshal.loads(stream.read())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
    connection.sendall(os.getpid().to_bytes(_PID_BYTES))
    connection.detach()  # it stays open, and so the stand-in stays, until this process ends


def _hand_over(path: str, *fallback: str) -> None:
    sys.path.append(str(Path(__file__).parents[3]))
    from cotal.system.sockets import connect

    try:
        connection = connect(Path(path))
        socket.send_fds(connection, [b"\0"], [0, 1, 2])
        connection.sendall(marshal.dumps((str(Path.cwd()), dict(os.environ))))
        connection.shutdown(socket.SHUT_WR)
        server = int.from_bytes(connection.recv(_PID_BYTES))
    except OSError:
        server = 0
    if not server:
        os.execv(fallback[0], fallback)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(server, received))
    connection.recv(1)


if __name__ == "__main__":
    _hand_over(*sys.argv[1:])
