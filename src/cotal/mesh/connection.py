"""A nats-py client that says at once when it is gone. No other module uses nats-py's private parts."""

import asyncio

from nats.aio.client import Client

_CLOSE_SECONDS = 5


class NatsConnection(Client):
    """A client that closes at once. nats-py first says goodbye, which hangs or raises if the link is broken."""

    def __init__(self) -> None:
        super().__init__()
        self.lost = asyncio.Event()

    def close_socket(self) -> None:
        """Closes the socket that nats-py leaves open after a failed handshake."""
        if self._transport:
            self._transport.close()  # type: ignore[no-untyped-call]

    def shrink_reads(self) -> None:
        """Reads 64 KiB at a time. At asyncio's 256, malloc maps and unmaps a buffer for every message."""
        self._transport._bare_io_writer.transport.max_size = 1 << 16  # type: ignore[union-attr]

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        self.lost.set()
        writer = getattr(self._transport, "_io_writer", None)
        if writer and not self.is_connected and not self.is_closed:
            self._pending, self._pending_data_size = [], 0
            writer.transport.abort()
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await super()._close(status, do_cbs)
        except OSError:
            if writer:
                writer.transport.abort()
            for subscription in self._subs.values():
                subscription._stop_processing()
