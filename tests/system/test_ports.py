import socket

from cotal.system.ports import listen_on
from cotal.wire.addresses import LOOPBACK


def test_a_connection_sends_each_write_at_once():
    with listen_on(LOOPBACK, 0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
