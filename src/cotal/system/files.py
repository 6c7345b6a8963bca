"""Who may read a file, and what else about files differs between systems."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.files import *
else:
    from cotal.system.posix.files import *

__all__ = [
    "allow_deleting",
    "changed_at",
    "create_private_folder",
    "flush_to_disk",
    "is_link",
    "is_private",
    "link",
    "machine_name",
    "make_private_advice",
    "open_descriptor",
    "put_in_place",
]
