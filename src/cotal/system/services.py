"""A process of ours that serves a socket, and outlives the one that starts it."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.services import *
else:
    from cotal.system.posix.services import *

__all__ = ["become_service", "service_listener", "start_service"]
