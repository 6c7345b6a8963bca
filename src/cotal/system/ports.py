"""TCP ports that Cotal's own web servers listen on."""

import socket


def listen_on(host: str, port: int) -> socket.socket:
    """Returns a listener whose connections send each write at once.

    asyncio arranges that only for listeners of its own making. Without it, a second small write waits for the reader
    to acknowledge the first, which takes 40 ms on Linux.
    """
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
