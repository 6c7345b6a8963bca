"""Running a command from the operator's config. What varies goes in its environment or on stdin, never in its text."""

import asyncio
import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from cotal.system import processes
from cotal.system.wrappers import tied_command
from cotal.wire.text import one_line

_OUTPUT_BYTES = 4_000
_LINE_CHARS = 600


class ShellFailure(Struct, frozen=True):
    problem: str  # in words that follow the command's name
    output: str = ""  # the end of it


async def run_configured(
    command: str, cwd: Path, seconds: float, *, env: Mapping[str, str] | None = None, stdin: bytes = b""
) -> str | None:
    """Runs a command as `run_shell` does. Returns what went wrong in one line, in words that follow its name."""
    if (failure := await run_shell(command, cwd, seconds, env=env, stdin=stdin)) is None:
        return None
    said = one_line(failure.output[-_LINE_CHARS:], _LINE_CHARS)
    return f"{failure.problem} ({said})" if said else failure.problem


async def run_shell(
    command: str, cwd: Path, seconds: float, *, env: Mapping[str, str] | None = None, stdin: bytes = b""
) -> ShellFailure | None:
    """Runs a command in `env`, or in our own environment, and returns how it failed if it did."""
    # Files, since a pipe would make us wait for a command that reads nothing, or for a server that it leaves running.
    with tempfile.NamedTemporaryFile() as given, tempfile.TemporaryFile() as output, _lifeline() as lifeline:
        given.write(stdin)
        given.flush()
        try:
            process = await asyncio.create_subprocess_exec(
                *tied_command(command, given.name),
                cwd=cwd,
                env=env,
                stdin=lifeline,
                stdout=output,
                stderr=output,
                **processes.start_options(detached=True),
            )
        except (OSError, ValueError) as error:
            return ShellFailure(f"could not be started ({error})")
        try:
            async with asyncio.timeout(seconds):
                if await process.wait() == 0:
                    return None
            problem = f"exited with status {process.returncode}"
        except TimeoutError:
            problem = f"was killed after {seconds:g} seconds"
        finally:
            if process.returncode != 0:
                processes.kill_group(process.pid)
                await process.wait()
        output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
        return ShellFailure(
            problem, re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", output.read().decode(errors="replace")).rstrip()
        )


@contextlib.contextmanager
def _lifeline() -> Iterator[int]:
    """Opens a pipe that gets a line at the end of the block, and yields the end to read from."""
    reading, writing = os.pipe()
    try:
        yield reading
    finally:
        os.write(writing, b"\n")
        os.close(writing)
        os.close(reading)
