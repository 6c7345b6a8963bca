"""Says which folders have changed, so that what was learnt about the others can be trusted."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.folder_watch import *
else:
    from cotal.system.posix.folder_watch import *

__all__ = ["FolderWatch"]
