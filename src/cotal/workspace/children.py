"""Child processes: how to run a module of our own, and how one ended."""

import sys


def python_module(module: str, *arguments: str, for_agent: bool = False) -> tuple[str, ...]:
    """Returns the command that runs one of our modules.

    -P keeps the working folder, which an agent can write to, off the import path. In an agent's environment, -E also
    keeps out PYTHONPATH and PYTHONHOME, which are its project's.
    """
    return (sys.executable, "-EP" if for_agent else "-P", "-m", module, *arguments)


def shell_status(returncode: int) -> int:
    """Returns an exit status as a shell gives it, where the signal N is 128 + N."""
    return 128 - returncode if returncode < 0 else returncode
