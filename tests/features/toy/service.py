from cotal.features.toy.contract import GREET, Greeting, Person

from cotal.mesh.services import Service
from cotal.registry.service import Registry


class Greeter(Service):
    def __init__(self, registry: Registry) -> None:
        self.handlers = {GREET: self.greet}

    async def load(self) -> None:
        self._word = "Hello"

    async def greet(self, caller_id: str, person: Person) -> Greeting:
        return Greeting(text=f"{self._word}, {person.name}, from the registry.")


SERVICE = Greeter
