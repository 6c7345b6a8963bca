from cotal.wire.commands import Command, Contract


class Person(Contract, frozen=True):
    name: str


class Greeting(Contract, frozen=True):
    text: str


GREET = Command("registry", "greet", Person, Greeting, "peer", "read")
GREET_FROM_MANAGER = Command("manager", "greet", Person, Greeting, "peer", "read")
