"""Child processes: how to run a module of our own, and how one ended."""

import sys


def python_module(module: str, *arguments: str) -> tuple[str, ...]:
    """Runs one of our modules. -P keeps the agent's working folder, which it can write to, off the import path."""
    return (sys.executable, "-P", "-m", module, *arguments)


def shell_status(returncode: int) -> int:
    """As a shell gives it, where the signal N is 128 + N."""
    return 128 - returncode if returncode < 0 else returncode
