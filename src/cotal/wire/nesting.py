"""Data that only just decodes would overflow the stack of whoever writes it out again."""

from collections.abc import Iterable

from cotal.wire import limits


def is_too_deep(values: Iterable[object]) -> bool:
    """Tells whether any value nests so deeply that it would overflow the stack of whoever encodes it again."""
    for _ in range(limits.FILE_DEPTH + 1):
        nests = [nest.values() if isinstance(nest, dict) else nest for nest in values if isinstance(nest, dict | list)]
        if not nests:
            return False
        values = [item for nest in nests for item in nest]
    return True
