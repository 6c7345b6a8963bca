"""Import this first in one of Cotal's own processes, and call `finish` once it has loaded its code.

Loaded code is never garbage. Searching it for some, as it loads and at the exit, would take a third of a
command's time.
"""

import atexit
import gc
import sys
from functools import cache
from importlib import import_module

gc.set_threshold(100_000)  # more objects than any of our processes imports
atexit.register(gc.freeze)

# msgspec takes typing_extensions if it can, for types that we do not use, and that brings in `inspect` and more.
if "typing_extensions" not in sys.modules:
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        import_module("msgspec")
    finally:
        del sys.modules["typing_extensions"]


@cache  # a second call would keep for good whatever garbage there is by then
def finish() -> None:
    """Lets the garbage collector work again, on all that is made from now on."""
    gc.freeze()
    gc.set_threshold(10_000)
