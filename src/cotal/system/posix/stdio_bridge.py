"""`python -I -S stdio_bridge.py SOCKET` joins stdin and stdout to a socket, as a host's stdio MCP server."""

import _socket  # `socket` would double the start-up time
import _thread
import os
import sys


def forward_requests(sidecar: _socket.socket) -> None:
    while data := os.read(0, 1 << 16):
        sidecar.sendall(data)
    sidecar.shutdown(_socket.SHUT_WR)


if __name__ == "__main__":
    sidecar = _socket.socket(_socket.AF_UNIX)
    sidecar.connect(sys.argv[1])
    _thread.start_new_thread(forward_requests, (sidecar,))
    while answers := sidecar.recv(1 << 16):
        sys.stdout.buffer.write(answers)
        sys.stdout.buffer.flush()
