"""Connections between one user's processes on this machine, each named by a path.

A hook that Claude Code waits for imports this, so asyncio and tempfile are imported only where they are used.
"""

import sys

if sys.platform == "win32":
    from cotal.system.windows.sockets import *
else:
    from cotal.system.posix.sockets import *

__all__ = [
    "UNIX_SOCKETS",
    "Listener",
    "address",
    "connect",
    "directions",
    "listen",
    "open_foreign_streams",
    "open_streams",
    "reuse_port",
    "serve",
]
