"""`python -I -S stdio_bridge.py SOCKET` joins stdin and stdout to a socket, as a host's stdio MCP server."""

import _thread
import os
import sys

if sys.platform == "win32":
    from pathlib import Path

    sys.path.append(str(Path(__file__).parents[2]))
    from cotal.system.windows.sockets import Connection, connect

    def open_socket(path: str) -> Connection:
        return connect(Path(path))

    def end_requests(sidecar: Connection) -> None:
        os._exit(0)  # a pipe cannot be half closed

else:
    from _socket import AF_UNIX, SHUT_WR  # `socket` would double the start-up time
    from _socket import socket as Connection

    def open_socket(path: str) -> Connection:
        (sidecar := Connection(AF_UNIX)).connect(path)
        return sidecar

    def end_requests(sidecar: Connection) -> None:
        sidecar.shutdown(SHUT_WR)


def forward_requests(sidecar: Connection) -> None:
    while data := os.read(0, 1 << 16):
        sidecar.sendall(data)
    end_requests(sidecar)


if __name__ == "__main__":
    sidecar = open_socket(sys.argv[1])
    _thread.start_new_thread(forward_requests, (sidecar,))
    while answers := sidecar.recv(1 << 16):
        sys.stdout.buffer.write(answers)
        sys.stdout.buffer.flush()
