"""The command server's process: `python -m cotal.cli.server DESCRIPTOR`. The daemon starts it, on its listener."""

import sys
from importlib import import_module

from cotal import startup
from cotal.cli import RELAYED, all_commands, run_here
from cotal.mesh.tls import client_context
from cotal.system.relay_server import serve_callers
from cotal.wire.durations import correct_clock


def _run_afresh() -> None:
    """Runs a command without what the last one learnt about its own mesh."""
    correct_clock(0)
    client_context.cache_clear()
    run_here()


def main() -> None:
    for module in ("cotal.agent.peer", *(all_commands()[name][0] for name in RELAYED)):
        import_module(module)
    startup.finish()
    serve_callers(int(sys.argv[1]), _run_afresh)


if __name__ == "__main__":
    main()
