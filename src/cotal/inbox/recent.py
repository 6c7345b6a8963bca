"""What an agent remembers of its mail is bounded."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(table: dict[K, V], key: K, value: V, most: int) -> None:
    """Adds a key, and past `most` of them forgets the one that was added first."""
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
