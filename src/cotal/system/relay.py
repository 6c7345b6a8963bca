"""Having a warm process run this command, which saves its imports. `relay_server` is the other end."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.relay import *
else:
    from cotal.system.posix.relay import *

__all__ = ["run_in_server"]
