"""A launch that the operator dictates, as it travels to a manager."""

import os

import msgspec

from cotal import __version__
from cotal.hosts.spawning import Order
from cotal.manager.records import settings_key
from cotal.manager.runtimes import find_runtime
from cotal.wire import limits, manager
from cotal.wire.errors import CotalError


def spawn_request(
    order: Order,
    runtime: str | None,
    *,
    exact_name: bool,
    wait: float = limits.JOIN_SECONDS,
    key: str | None = None,
    window: bool = True,
) -> manager.SpawnRequest:
    variables = find_runtime(runtime).variables if runtime else ()
    choices = manager.OperatorChoices(
        order=msgspec.to_builtins(order),
        version=__version__,
        exact_name=exact_name,
        runtime=runtime,
        window=window,
        session={name: os.environ[name] for name in variables if name in os.environ},
    )
    persona = order.file or order.persona.name
    return manager.SpawnRequest(persona=persona, operator=choices, worktree=bool(order.worktree), wait=wait, key=key)


def order_key(order: Order) -> str:
    """Under this key, the same order finds the agent that it started before."""
    return settings_key(msgspec.to_builtins(order))


def read_order(choices: manager.OperatorChoices) -> Order:
    if choices.version != __version__:
        raise CotalError(
            f"This manager runs Cotal {__version__} and the command is from {choices.version}: use the newer one to "
            "run `cotal up`, or `cotal supervise` if that started the manager.",
            "unsupported-version",
        )
    try:
        return msgspec.convert(choices.order, Order)
    except msgspec.ValidationError as error:
        raise CotalError(f"This manager cannot read that launch ({error}): give both ends one version.") from None
