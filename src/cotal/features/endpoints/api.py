"""The Python API for serving typed commands under a name such as com.example.orders."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any, Literal, TypeVar, get_type_hints

import msgspec
from msgspec import Raw

from cotal.agent.api import Agent, join
from cotal.features.endpoints.contract import (
    DESCRIBE,
    CommandSignature,
    EndpointDescription,
    Invocation,
    describe_command,
    user_command,
)
from cotal.features.endpoints.schemas import description_of
from cotal.mesh import endpoints
from cotal.mesh.client import Client
from cotal.wire import limits
from cotal.wire.commands import Command, Nothing
from cotal.wire.errors import CotalError
from cotal.wire.names import check_token, check_user_endpoint

F = TypeVar("F", bound=Callable[..., Any])


class Endpoint:
    """A set of commands. Their annotations are their contracts, and their docstrings are what callers are told."""

    def __init__(self, name: str) -> None:
        self.name = check_user_endpoint(name)
        self._functions: dict[Command[Any, Any], Callable[..., Any]] = {}

    def command(
        self, name: str | None = None, *, effect: Literal["read", "write"] = "write", targeted: bool = False
    ) -> Callable[[F], F]:
        """Serves the decorated function. A plain one runs in a thread.

        A parameter called `caller` gets the calling peer's id, name and role, which cannot be forged.
        Raise CotalError to refuse a call; its outcome is "not-executed" unless you give another.
        """
        if callable(name):
            raise CotalError("Write the decorator with its parentheses: @endpoint.command().")

        def add(function: F) -> F:
            called = check_token(name or function.__name__, "command name")
            if called == DESCRIBE or any(command.name == called for command in self._functions):
                raise CotalError(f"{self.name} already has a command {called}: choose another name.")
            if len(self._functions) >= limits.ENDPOINT_COMMANDS:
                raise CotalError(f"The limit is {limits.ENDPOINT_COMMANDS} commands: split {self.name}.")
            hints = get_type_hints(function, include_extras=True)
            fields: list[Any] = [
                (key, hints.get(key, Any), *([] if parameter.default is parameter.empty else [parameter.default]))
                for key, parameter in inspect.signature(function).parameters.items()
                if key != "caller"
            ]
            args = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
            reply = hints.get("return", Any)
            self._functions[Command(self.name, called, args, reply, "granted", effect, targeted=targeted)] = function
            return function

        return add

    @contextlib.asynccontextmanager
    async def serving(self, agent: Agent) -> AsyncIterator[None]:
        """Answers calls, concurrently, for the length of the block. Instances of one endpoint share its calls."""
        client, outbox, _ = await agent.peer.ready()
        if self.name not in outbox.me.rights.serves:
            raise CotalError(f"{agent.name} may not serve {self.name}: list it under `serves`.", "permission-denied")
        descriptions = {command: inspect.getdoc(function) or "" for command, function in self._functions.items()}
        described = description_of(self.name, descriptions)

        async def describe(caller: str, _: Nothing) -> EndpointDescription:
            return described

        handlers: endpoints.Handlers = {describe_command(self.name): describe}
        for (command, function), signature in zip(self._functions.items(), described.commands, strict=True):
            handlers[user_command(self.name, command.name)] = _handler(client, command, signature, function)
        async with endpoints.serve(client.link, handlers):
            yield

    async def serve(self, persona: str | None = None, **overrides: Any) -> None:
        """Joins the mesh as `cotal.join` does, by default under the endpoint's own name, and serves until cancelled."""
        defaults: dict[str, Any] = {"kind": "endpoint", "serves": [self.name]}
        if persona is None:
            defaults |= {"allow_subscribe": [], "allow_publish": []}
        async with join(persona or self.name, **defaults | overrides) as agent, self.serving(agent):
            await agent.peer.stopped.wait()
            await agent.peer.ready()  # raises the reason


def _handler(
    client: Client, command: Command[Any, Any], signature: CommandSignature, function: Callable[..., Any]
) -> endpoints.Handler[Invocation, Raw]:
    wants_caller = "caller" in inspect.signature(function).parameters

    async def handle(caller: str, call: Invocation) -> Raw:
        if call.contract != signature.contract:
            raise CotalError(f"The contract of {command.name} has changed: describe it again.", "contract-mismatch")
        try:
            given = msgspec.structs.asdict(msgspec.json.decode(call.args, type=command.args))
        except msgspec.ValidationError as error:
            raise CotalError(f"Bad arguments for {command.name}: {error}.") from None
        if wants_caller:
            if (entry := await client.directory.by_id(caller)) is None:
                raise CotalError("The caller is not in the directory.", "unauthenticated")
            given["caller"] = entry.sender
        if inspect.iscoroutinefunction(function):
            return Raw(msgspec.json.encode(await function(**given)))
        return Raw(msgspec.json.encode(await asyncio.to_thread(function, **given)))

    return handle
