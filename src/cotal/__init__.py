"""Cotal: a mesh where coding agents work as one team.

async with cotal.join("reviewer") as me:
    async for message in me.messages():
        await message.reply(f"Looking at {message.text}")
"""

__version__ = "0.2.0"
__all__ = ["Agent", "CotalError", "Endpoint", "Incoming", "Sender", "Sent", "join"]

TYPE_CHECKING = False  # importing `typing` here would slow every command's start
if TYPE_CHECKING:
    from cotal.agent.api import Agent, Incoming, join
    from cotal.features.endpoints.api import Endpoint
    from cotal.wire.errors import CotalError
    from cotal.wire.messages import Sender, Sent

_HOMES = {
    "Endpoint": "cotal.features.endpoints.api",
    "Sender": "cotal.wire.messages",
    "Sent": "cotal.wire.messages",
    "CotalError": "cotal.wire.errors",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'cotal' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES.get(name, "cotal.agent.api")), name)
