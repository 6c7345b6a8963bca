"""Computes in a child process. A thread would share the daemon's interpreter lock, and leave it the memory."""

import asyncio
import contextlib
import gc
import pickle
import sys
import tempfile
from collections.abc import Callable
from typing import TypeVar

from cotal.lang.limits import deep_recursion
from cotal.wire.errors import CotalError
from cotal.workspace.children import python_module

R = TypeVar("R")


class Offloader:
    """Runs functions in a child process, one at a time."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def call(self, function: Callable[..., R], *arguments: str) -> R:
        async with self._turn:
            with tempfile.TemporaryFile() as output:
                command = python_module(__name__)
                child = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE, stdout=output)
                try:
                    await child.communicate(pickle.dumps((function, arguments)))
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        child.kill()
                    await child.wait()
                if child.returncode:
                    cause = f"A child process of the manager ended with status {child.returncode}"
                    raise CotalError(f"{cause}: see the daemon's log.", "internal")
                output.seek(0)
                # From a file, because each read lets the event loop run.
                result: R = await asyncio.to_thread(pickle.load, output)
                return result


if __name__ == "__main__":
    gc.disable()  # the process is short-lived, and collecting would take much of its time
    function, arguments = pickle.load(sys.stdin.buffer)
    with deep_recursion():  # a program's tree is as deep as the program
        pickle.dump(function(*arguments), sys.stdout.buffer)
