"""A host's processes, which end with the sidecar however the sidecar ends."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from cotal.mesh.nursery import Nursery
from cotal.system.logs import rotate_in_place
from cotal.system.processes import start_options
from cotal.system.programs import direct_command
from cotal.system.wrappers import guard_command
from cotal.wire import limits
from cotal.wire.errors import CotalError

LINE_BYTES = 64 << 20  # one line of a host's protocol can hold a whole model request
_LOG_CHECK_SECONDS = 5


class Processes:
    """Starts the host's processes and owns them."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.has_terminal = False
        self._children: list[Process] = []
        self._watchers = Nursery()

    async def __aenter__(self) -> Self:
        reaper = (sys.executable, "-EP", str(Path(__file__).with_name("reaper.py")))
        self._guard = await self._start_detached(guard_command(reaper), stdin=PIPE)
        self._rotate_log()
        await self._watchers.__aenter__()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await self._watchers.__aexit__(kind, error, traceback)
        finally:
            await self._end_all()

    async def _end_all(self) -> None:
        self._rotation.cancel()
        assert self._guard.stdin
        self._guard.stdin.close()
        await self._guard.wait()
        for child in self._children:
            if child.stdin:
                child.stdin.close()
            await child.wait()

    async def terminal(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Process:
        """Starts the program that the person sees. It shares our terminal and job, so Ctrl-Z and resizing work."""
        self.has_terminal = True
        return self._own(await _start(argv, env))

    async def server(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Process:
        """Starts a program out of reach of the terminal's keys, with its output in the log."""
        return self._own(await self._start_detached(argv, env))

    async def piped(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Process:
        """Starts a server that talks on its stdin and stdout."""
        return self._own(await self._start_detached(argv, env, stdin=PIPE, stdout=PIPE, limit=LINE_BYTES))

    async def _start_detached(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, **streams: int
    ) -> Process:
        with self.log.open("ab") as log:
            defaults = {"stdin": DEVNULL, "stdout": log, "stderr": log}
            return await _start(argv, env, **start_options(detached=True), **defaults | streams)

    def _rotate_log(self) -> None:
        rotate_in_place(self.log, limits.LOG_BYTES)
        self._rotation = asyncio.get_running_loop().call_later(_LOG_CHECK_SECONDS, self._rotate_log)

    def _own(self, child: Process) -> Process:
        """Tells the guard about a child, which it ends when we do."""
        assert self._guard.stdin
        self._guard.stdin.write(b"%d\n" % child.pid)
        self._children.append(child)
        self._watchers.start(self._forget_on_exit(child))
        return child

    async def _forget_on_exit(self, child: Process) -> None:
        """Ends what a child leaves behind, and takes it from the guard, because a stranger may get its pid next."""
        await child.wait()
        from cotal.system.process_tree import end_tree  # slow to load, and most children last as long as we do

        await asyncio.to_thread(end_tree, child.pid, None)
        assert self._guard.stdin
        self._guard.stdin.write(b"-%d\n" % child.pid)
        self._children.remove(child)


async def _start(argv: Sequence[str], env: Mapping[str, str] | None, **options: Any) -> Process:
    """Starts a program. `env` adds to the sidecar's own environment, which the launcher has already narrowed."""
    env = {**os.environ, **(env or {})}
    try:
        return await asyncio.create_subprocess_exec(*direct_command(argv, env), env=env, **options)
    except OSError as error:
        raise CotalError(f"Cannot run {argv[0]}: {error.strerror}.", "failed-precondition") from error
