"""Hearing that this process should stop. A callback runs in the event loop, and gets the number of the signal."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.signals import *
else:
    from cotal.system.posix.signals import *

__all__ = ["INTERRUPT", "ignore_stops", "on_interrupt", "on_stop", "on_terminate", "terminate_as_interrupt"]
