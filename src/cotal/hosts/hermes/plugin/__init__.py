"""Runs inside Hermes, on its Python: it may import the standard library and Hermes, and of Cotal only `system`."""

from typing import Any


def register(ctx: Any) -> None:
    # Hermes runs this file anew when it reloads its plugins. A submodule stays loaded, and keeps the connection.
    from .relay import connect

    if relay := connect():
        relay.register(ctx)
