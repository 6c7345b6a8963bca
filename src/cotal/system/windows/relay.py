"""There is no command server here, since a process cannot take over another's console. Each command runs by itself."""

from collections.abc import Callable, Sequence
from pathlib import Path


def run_in_server(folders: list[str]) -> int | None:
    return None


async def offer_server(folder: Path, command: Sequence[str]) -> None: ...


def serve_callers(descriptor: int, run: Callable[[], None]) -> None: ...
