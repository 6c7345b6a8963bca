"""Standard input and output as pipes, without asyncio."""

import sys

if sys.platform == "win32":
    from cotal.system.windows.stdio import *
else:
    from cotal.system.posix.stdio import *

__all__ = ["prepare_output", "read_stdin", "write_stdout"]
