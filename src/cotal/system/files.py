"""Who may read a file, and what else about files differs between systems."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.files import *
else:
    from cotal.system.posix.files import *

__all__ = ["flush_disks", "is_private", "machine_name", "open_descriptor"]
