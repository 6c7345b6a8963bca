"""The warm process that runs callers' commands, and how the daemon starts it."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.relay import offer_server, serve_callers
else:
    from cotal.system.posix.relay_offer import offer_server
    from cotal.system.posix.relay_server import serve_callers

__all__ = ["offer_server", "serve_callers"]
