"""Import this first in one of Cotal's own short-lived or per-agent processes. It takes a fifth off their start."""

import gc
import sys
from importlib import import_module

gc.set_threshold(10_000)  # imports make no garbage, and by default they set off a collection every 700 objects

# msgspec takes typing_extensions if it can, for types that we do not use, and that brings in `inspect` and more.
if "typing_extensions" not in sys.modules:
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        import_module("msgspec")
    finally:
        del sys.modules["typing_extensions"]
