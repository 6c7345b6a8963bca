"""Finding an installed program, and starting it so that its arguments stay text."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.programs import *
else:
    from cotal.system.posix.programs import *

__all__ = [
    "ARGUMENT_BYTES",
    "HOME_VARIABLE",
    "SHELL_VARIABLES",
    "SYSTEM_VARIABLES",
    "direct_command",
    "find_program",
    "stays_text",
    "write_alias",
]
