import asyncio

from cotal.features.toy.contract import GREET_FROM_MANAGER, Greeting, Person

from cotal.manager.service import Manager
from cotal.mesh.services import Service
from cotal.wire.directory import Principal


class ManagerGreeter(Service):
    def __init__(self, manager: Manager) -> None:
        self.handlers = {GREET_FROM_MANAGER: self.greet}
        self._running = asyncio.Event()

    async def run(self) -> None:
        self._running.set()

    async def greet(self, caller: Principal, person: Person) -> Greeting:
        await self._running.wait()
        return Greeting(text=f"Hello, {person.name}, from a manager.")


SERVICE = ManagerGreeter
