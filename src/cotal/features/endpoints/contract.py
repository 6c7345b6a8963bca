"""What an endpoint says about its commands, and how a user's endpoint is called."""

from importlib import import_module
from typing import Any, Literal

from msgspec import Raw

from cotal import features, wire
from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.rights import Access

Schema = dict[str, Any]
DESCRIBE = "describe"


class CommandSignature(Contract, frozen=True):
    name: str
    capability: Access
    effect: Literal["read", "write"]
    targeted: bool  # it acts on one agent: its caller
    input_digest: str
    output_digest: str
    description: str = ""

    @property
    def contract(self) -> str:
        return f"{self.input_digest} {self.output_digest}"


class EndpointDescription(Contract, frozen=True):
    """The reply to `describe`. A digest is the SHA-256 of a schema's canonical JSON (RFC 8785)."""

    endpoint: str
    commands: tuple[CommandSignature, ...]
    schemas: dict[str, Schema]  # by digest


class Invocation(Contract, frozen=True):
    """A call to a user's endpoint.

    It names the contract that its caller checked, and a server with another refuses it.
    """

    contract: str
    args: Raw


def describe_command(endpoint: str) -> Command[Nothing, EndpointDescription]:
    return Command(endpoint, DESCRIBE, Nothing, EndpointDescription, "granted", "read")


def user_command(endpoint: str, name: str) -> Command[Invocation, Raw]:
    return Command(endpoint, name, Invocation, Raw, "granted", timeout=30)


def built_in_commands() -> dict[str, dict[str, Command[Any, Any]]]:
    """Finds every command that Cotal defines, in `wire` and in features' contracts, by endpoint and name."""
    from pkgutil import iter_modules

    in_wire = [import_module(module.name) for module in iter_modules(wire.__path__, "cotal.wire.")]
    found: dict[str, dict[str, Command[Any, Any]]] = {}
    for module in (*in_wire, *features.parts("contract")):
        for value in vars(module).values():
            if isinstance(value, Command):
                found.setdefault(value.endpoint, {})[value.name] = value
    return found
