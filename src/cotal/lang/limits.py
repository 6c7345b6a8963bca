"""What a program may use. docs/lang-card.md states these."""

import contextlib
import sys
import threading
from collections.abc import Iterator

SOURCE_BYTES = 1 << 20
NESTING = 200  # brackets in the source, and containers in a value that leaves the program
TREE_DEPTH = 1_000  # chains such as `a + b + c` nest without brackets
PROBLEMS = 100

STEP_BUDGET = 1_000_000
YIELD_EVERY = 1_024
EFFECT_CEILING = 10_000
CALL_DEPTH = 10_000
SCOPE_DEPTH = 64

MEMORY_BYTES = 64 << 20  # of the values that the program can still reach
MEASURE_EVERY = 32_000  # steps, in which a program can make some 16 MB of strings
JOURNAL_BYTES = 64 << 20
SLICE_SECONDS = 2  # of processor time between two pauses. The host keeps this one, as only it has a clock

STRING_UNITS = 4_000_000
ARRAY_ITEMS = 1_000_000
JSON_VALUES = 200_000
ENTRY_BYTES = 1_500_000  # holds any message, and fits one write to the broker
NAME_CHARS = 256
PATTERN_CHARS = 256
FAILURE_CHARS = 4_000

# Bulk work is charged by size, so that the step budget bounds memory as well as time.
UNITS_PER_STEP = 256
ITEMS_PER_STEP = 16

_PYTHON_FRAMES = 6_000  # esprima takes some twenty for each bracket
_recursion_lock = threading.Lock()
_earlier_limits: list[int] = []  # one for each open block, in any thread


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Lets Python recurse as deeply as a program may nest. Threads share the limit, so the last one restores it."""
    with _recursion_lock:
        _earlier_limits.append(before := sys.getrecursionlimit())
        sys.setrecursionlimit(max(before, _PYTHON_FRAMES))
    try:
        yield
    finally:
        with _recursion_lock:
            sys.setrecursionlimit(_earlier_limits.pop())
