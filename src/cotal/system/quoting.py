"""Command lines as the person's shell reads them."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.quoting import *
else:
    from shlex import join as shell_join
    from shlex import quote as shell_quote
    from shlex import split as shell_split

__all__ = ["shell_join", "shell_quote", "shell_split"]
