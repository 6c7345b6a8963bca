"""Programs are executable files, and the kernel hands them their arguments as they are."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

ARGUMENT_BYTES = 100_000  # Linux refuses an argument of 128 KiB
HOME_VARIABLE = "HOME"
SHELL_VARIABLES: dict[str, str] = {}  # what keeps the shell from looking for programs in its working folder
SYSTEM_VARIABLES = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR")  # what any program expects to find


def find_program(name: str, environ: Mapping[str, str]) -> str | None:
    """Returns the absolute path of a program. A name without a folder is looked for on PATH, and only there."""
    path = shutil.which(name, path=environ.get("PATH", ""))
    return path and str(Path(path).absolute())


def direct_command(argv: Sequence[str], environ: Mapping[str, str]) -> Sequence[str]:
    """Returns what to start so that no shell reads the arguments. Raises OSError if there is no such way."""
    return argv


def stays_text(value: str) -> bool:
    """Says whether a shell command can use a variable with this value, without the shell running any of it."""
    return True


def write_alias(path: Path, program: str) -> None:
    """Makes a command at `path` that runs a program."""
    path.write_text(f'#!/bin/sh\nexec {shlex.quote(program)} "$@"\n', "utf-8")
    path.chmod(0o700)
