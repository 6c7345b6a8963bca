"""The part of a feature that runs inside the registry or a manager."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from cotal import features
from cotal.mesh.nursery import Nursery
from cotal.wire.commands import Command


class Service:
    """A feature's `SERVICE`. It is made from the `Registry` or the `Manager`, and does no I/O until `load`.

    A handler gets the caller and the arguments. The registry gives the caller's id, and a manager its entry.
    """

    handlers: Mapping[Command[Any, Any], Callable[[Any, Any], Awaitable[Any]]] = {}

    async def load(self) -> None:
        """Reads stored state, before any call is answered."""

    async def run(self) -> None:
        """Works in the background, from when calls are answered until it is cancelled."""


S = TypeVar("S", bound=Service)


class Services:
    """The features' services in one registry or manager."""

    def __init__(self) -> None:
        self._services: list[Service] = []

    def create(self, part: str, owner: object) -> None:
        """Makes the `SERVICE` of each feature that has this part."""
        for module in features.parts(part):
            self._services.append(module.SERVICE(owner))

    def find(self, kind: type[S]) -> S:
        """Gives another feature's service. While services are being made, it must come earlier in `FEATURES`."""
        return next(service for service in self._services if isinstance(service, kind))

    @property
    def handlers(self) -> dict[Command[Any, Any], Callable[[Any, Any], Awaitable[Any]]]:
        return {command: handler for service in self._services for command, handler in service.handlers.items()}

    async def load(self) -> None:
        for service in self._services:
            await service.load()

    def start(self, nursery: Nursery) -> None:
        for service in self._services:
            nursery.start(service.run())
