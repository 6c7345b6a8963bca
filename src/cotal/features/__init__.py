"""A feature is a folder here and a line in `FEATURES`. It has only those of these parts that it needs.

    __init__.py         COMMANDS: for each heading of `cotal help --all`, its commands and their summaries. No imports.
    contract.py         Its records and endpoint commands. Any package above `wire` may import it.
    client.py           What runs in a caller's process. `agent` and the packages above it may import it.
    service.py          SERVICE: a `mesh.services.Service` that is made from the `Registry`, and runs in it.
    manager_service.py  SERVICE: one that is made from the `Manager`, and runs in every manager.
    tools.py            TOOLS: its MCP tools. Importing it must import neither asyncio nor nats.
    commands.py         `name_arguments(parser)` and `name(args)` for each of COMMANDS.

Every command and every connector imports this module, so keep it light.
"""

import sys
from types import ModuleType

FEATURES = [
    "receipts",
    "tasks",
    "needs",
    "search",
    "claims",
    "pause",
    "endpoints",
    "landing",
    "approvals",
    "usage",
    "signin",
]


def packages() -> list[ModuleType]:
    """Imports each feature's package, and none of its parts."""
    __import__(__name__, fromlist=FEATURES)  # importlib would add to the time of `cotal --help`
    return [sys.modules[f"{__name__}.{feature}"] for feature in FEATURES]


def parts(part: str) -> list[ModuleType]:
    """Imports one part, such as "tools", of each feature that has it."""
    from importlib import import_module
    from importlib.util import find_spec

    names = [f"{__name__}.{feature}.{part}" for feature in FEATURES]
    return [import_module(name) for name in names if find_spec(name)]
