"""The POSIX half of `cotal.system.quoting`."""

from shlex import join as shell_join
from shlex import quote as shell_quote
from shlex import split as shell_split

__all__ = ["shell_join", "shell_quote", "shell_split"]
