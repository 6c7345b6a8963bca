"""Calling any endpoint by name, with JSON. Import it where it is used: the schema libraries are slow to load."""

from dataclasses import replace as with_fields
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from cotal.features.endpoints.contract import (
    EndpointDescription,
    Invocation,
    built_in_commands,
    describe_command,
    user_command,
)
from cotal.features.endpoints.schemas import SchemaValidator, description_of, verified
from cotal.mesh.client import Client
from cotal.wire import limits
from cotal.wire.commands import Command, Nothing
from cotal.wire.errors import CotalError
from cotal.wire.names import check_user_endpoint, did_you_mean, quote
from cotal.wire.rights import Rights
from cotal.wire.subjects import ANY_INSTANCE
from cotal.wire.text import attribute, plural

if TYPE_CHECKING:
    from cotal.agent.peer import Peer

_PUBLIC = ("manager", "registry")  # the other built-in endpoint is each connector's own
# The endpoints that each client has had described, and under what rights.
_described: WeakKeyDictionary[Client, dict[str, tuple[EndpointDescription, Rights]]] = WeakKeyDictionary()


async def describe(
    client: Client, endpoint: str, *, refresh: bool = False, instance: str | None = None
) -> EndpointDescription:
    """Lists the commands that this credential may call.

    Cotal's own come from the definitions that their servers use.
    """
    if endpoint not in _described.setdefault(client, {}) or refresh:
        rights = (await client.directory.me()).rights
        if endpoint in _PUBLIC:
            commands = built_in_commands().get(endpoint, {}).values()
            described = description_of(
                endpoint, {command: "" for command in commands if command.access in rights.access}
            )
        else:
            described = await _ask(client, rights, check_user_endpoint(endpoint), instance)
        _described[client][endpoint] = described, rights
    return _described[client][endpoint][0]


async def _ask(client: Client, rights: Rights, endpoint: str, instance: str | None) -> EndpointDescription:
    grants = [grant for grant in rights.endpoints if grant.endpoint == endpoint]
    if not grants and "granted" not in rights.access:
        raise CotalError(
            f"You have no grant for {endpoint}: the operator can add one under `endpoints` in your agent file.",
            "permission-denied",
        )
    try:
        described = await client.call(
            describe_command(endpoint), Nothing(), instance=instance or _pin(rights, endpoint)
        )
    except CotalError as error:
        raise _bounded(CotalError(str(error), error.code, "not-executed")) from None
    granted = {name for grant in grants for name in grant.commands}
    usable = [command for command in described.commands if command.name in granted or "granted" in rights.access]
    return replace(verified(described, endpoint), commands=tuple(usable))


def _pin(rights: Rights, endpoint: str, command: str | None = None) -> str:
    """Chooses the instance to call: any, unless the grant is for one alone."""
    pins = [
        grant.instance_id or ANY_INSTANCE
        for grant in rights.endpoints
        if grant.endpoint == endpoint and (command is None or command in grant.commands)
    ]
    return ANY_INSTANCE if not pins or ANY_INSTANCE in pins else pins[0]


def outline(described: EndpointDescription) -> list[dict[str, Any]]:
    """Gives each command with its schemas written out."""
    return [
        msgspec.to_builtins(command)
        | {"input": described.schemas[command.input_digest], "output": described.schemas[command.output_digest]}
        for command in described.commands
    ]


def listing(described: EndpointDescription) -> str:
    lines = [f"{described.endpoint} has {plural(len(described.commands), 'command')} that you may call."]
    for command in described.commands:
        facts = f"{command.effect}, capability {command.capability}, {'' if command.targeted else 'not '}targeted"
        purpose = f': "{attribute(command.description, 1000)}"' if command.description else ""
        schema = msgspec.json.encode(described.schemas[command.input_digest]).decode()
        lines += [f"- {command.name} ({facts}){purpose}", f"  input: {schema}"]
    return "\n".join(lines)


async def invoke(
    client: Client,
    endpoint: str,
    command: str,
    args: Any,
    *,
    on_self: bool = False,
    instance: str | None = None,
    timeout: float | None = None,
) -> Any:
    """Checks the arguments, calls, and checks the reply. A CotalError's outcome says whether the command ran."""
    if timeout is not None and not 0 < timeout <= limits.ENDPOINT_SECONDS:
        raise CotalError(f"The timeout must be more than 0 and at most {limits.ENDPOINT_SECONDS:,} seconds.")
    remembered = endpoint in _described.get(client, ())
    described = await describe(client, endpoint, instance=instance)
    try:
        return await _call(client, described, command, args, on_self, instance, timeout)
    except CotalError as error:
        if not remembered or error.outcome != "not-executed":
            raise
        if (current := await describe(client, endpoint, refresh=True, instance=instance)) == described:
            raise
    return await _call(client, current, command, args, on_self, instance, timeout)  # the server has been upgraded


async def invoke_as(
    peer: "Peer", endpoint: str, command: str, args: Any, *, on_self: bool = False, timeout: float | None = None
) -> Any:
    """Calls as `invoke` does, for a peer whose mailbox has to follow the channels that it joins or leaves."""
    reply = await invoke(await peer.client(), endpoint, command, args, on_self=on_self, timeout=timeout)
    if endpoint == "registry" and command in ("join", "leave"):  # a repeat is harmless
        await (peer.join if command == "join" else peer.leave)(args["channel"])
    return reply


async def _call(
    client: Client,
    described: EndpointDescription,
    name: str,
    args: Any,
    on_self: bool,
    instance: str | None,
    timeout: float | None,
) -> Any:
    endpoint, usable = described.endpoint, {command.name: command for command in described.commands}
    if (signature := usable.get(name)) is None:
        advice = did_you_mean(name, list(usable)) or f" You may call: {', '.join(usable) or 'nothing'}."
        raise CotalError(
            f"{endpoint} has no command {quote(name)} that is granted to you.{advice}", "permission-denied"
        )
    if on_self and not signature.targeted:
        raise CotalError(f"{name} is not a targeted command: leave out `self`.")
    takes, gives = (
        SchemaValidator(described.schemas[signature.input_digest]),
        SchemaValidator(described.schemas[signature.output_digest]),
    )
    if fault := takes.fault(args):
        raise CotalError(f"Bad arguments for {name}: {fault}.")
    payload: Any = Raw(msgspec.json.encode(args))
    call: Command[Any, Any]
    if endpoint in _PUBLIC:
        call = with_fields(built_in_commands()[endpoint][name], reply=Raw)
    else:
        call, payload = user_command(endpoint, name), Invocation(contract=signature.contract, args=payload)
    instance = instance or _pin(_described[client][endpoint][1], endpoint, name)
    try:
        text = bytes(await client.call(call, payload, instance=instance, timeout=timeout or max(call.timeout, 30)))
    except CotalError as error:
        raise _bounded(error) from None
    try:
        size, reply = len(text.decode()), msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise CotalError(f"The reply to {name} is not readable JSON.", "contract-mismatch", "executed") from None
    if size > limits.ENDPOINT_REPLY_CHARS:
        raise CotalError(
            f"The reply has {size:,} characters, and the limit is {limits.ENDPOINT_REPLY_CHARS:,}: "
            "ask for a smaller page.",
            "resource-exhausted",
            "executed",
        )
    if fault := gives.fault(reply):
        raise CotalError(f"The reply to {name} breaks its contract: {fault}.", "contract-mismatch", "executed")
    return reply


def _bounded(error: CotalError) -> CotalError:
    """Gives the same failure without a message or details that are too long to pass on."""
    message, details = str(error), error.details
    if len(message) > limits.ENDPOINT_REPLY_CHARS:
        message = f"Its message of {len(message):,} characters is withheld."
    if (size := len(msgspec.json.encode(details).decode())) > limits.ENDPOINT_REPLY_CHARS:
        details = f"withheld: {size:,} characters"
    return CotalError(message, error.code, error.outcome, details)


def explained(error: CotalError) -> CotalError:
    """Puts a failure's code, outcome and details into its message, for a reader who sees nothing else."""
    details = "" if error.details is None else f" Details: {msgspec.json.encode(error.details).decode()}"
    return CotalError(f"{error.code} (outcome: {error.outcome}): {error}{details}", error.code, error.outcome)
