"""A running process cannot be given another's standard streams here, so the host starts its server itself."""

from cotal.system.windows.sockets import Listener


def beside(server: tuple[str, ...], host: tuple[str, ...]) -> tuple[str, ...]:
    return host


def stand_in(path: str, server: tuple[str, ...]) -> tuple[str, ...]:
    return server


def take_over(listener: Listener, host: int) -> bool:
    return False
