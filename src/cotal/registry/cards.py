"""The channel registry: each channel's card, and the space's defaults."""

import msgspec

from cotal.mesh import streams
from cotal.mesh.client import Client
from cotal.mesh.directory import REMOVED
from cotal.wire.cards import ChannelCard
from cotal.wire.registry import Cards


class ChannelCards:
    """A copy in memory of the directory stream's cards."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._defaults = ChannelCard()
        self.registered: dict[str, ChannelCard] = {}

    async def load(self) -> None:
        self.registered = await self._client.directory.cards()
        self._defaults = await self._client.directory.default_card()

    def of(self, channel: str) -> ChannelCard:
        return self._defaults.merged(self.registered.get(channel, ChannelCard()))

    async def change(self, _: str, request: Cards) -> None:
        link = self._client.link
        if request.defaults:
            self._defaults = self._defaults.merged(request.defaults)
            await streams.store(link, link.subjects.default_card(), msgspec.json.encode(self._defaults))
        for channel, change in request.channels.items():
            card = self.registered[channel] = self.registered.get(channel, ChannelCard()).merged(change)
            await streams.store(link, link.subjects.card(channel), msgspec.json.encode(card))
        for channel in request.remove:
            self.registered.pop(channel, None)
            await streams.store(link, link.subjects.card(channel), REMOVED)
