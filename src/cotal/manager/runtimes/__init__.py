"""Terminal runtimes: where the user sees an agent.

The holder runs every agent, whatever the runtime. A runtime only opens a window on it, so no runtime handles an
agent's command line, environment or processes. Register one as a class in the entry-point group `cotal.runtimes`.
"""

import asyncio
import contextlib
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from importlib.metadata import entry_points
from typing import ClassVar

from cotal.system.programs import direct_command
from cotal.wire.errors import CotalError
from cotal.wire.names import did_you_mean, quote

DEFAULT = "pty"
_GROUP = "cotal.runtimes"
_CALL_SECONDS = 20


class Runtime:
    """The built-in runtime, and the base of the others. It opens no window: `cotal attach` shows the agent."""

    # The variables that say which session a process is in. The first is set exactly when it is inside one.
    variables: ClassVar[tuple[str, ...]] = ()
    inside_only: ClassVar[bool] = False  # it obeys only processes started in its own windows, which the daemon is not

    def __init__(self, space: str, env: Mapping[str, str]) -> None:
        self.space = space
        self.env = env

    async def check(self) -> None:
        """Raises CotalError if no window could be opened."""

    async def open(self, title: str, command: Sequence[str]) -> None:
        """Runs `command` in a new window that closes when it ends. `title` may come from a peer."""

    @contextlib.asynccontextmanager
    async def beside(self, command: Sequence[str]) -> AsyncIterator[None]:
        """Shows `command` in a pane next to this process's own, for the length of the block."""
        yield

    async def call(self, *argv: str) -> str:
        """Runs the multiplexer's own command and returns what it printed."""
        try:
            done = await asyncio.to_thread(
                subprocess.run,
                direct_command(argv, self.env),
                env=self.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_CALL_SECONDS,
            )
        except FileNotFoundError:
            problem = "it is not on the manager's PATH"
        except subprocess.TimeoutExpired:
            problem = "it did not answer"
        else:
            if done.returncode == 0:
                return done.stdout.strip()
            problem = f"it said {quote((done.stderr or done.stdout).strip(), 200)}"
        raise CotalError(f"Could not use {argv[0]}: {problem}; fix that, or use --runtime pty.", "failed-precondition")


def runtime_names() -> list[str]:
    return sorted(entry_points(group=_GROUP).names)


def find_runtime(name: str) -> type[Runtime]:
    if name == DEFAULT:  # reading the entry points takes longer than the rest of a launch
        return Runtime
    for entry in entry_points(group=_GROUP, name=name):
        runtime: type[Runtime] = entry.load()
        return runtime
    known = runtime_names()
    raise CotalError(f"There is no runtime {quote(name)}; use one of {', '.join(known)}.{did_you_mean(name, known)}")


def surrounding_runtime(env: Mapping[str, str]) -> str:
    """Names the runtime that a process with this environment is in. tmux, which sorts last, may run inside cmux."""
    for name in reversed(runtime_names()):
        if any(env.get(variable) for variable in find_runtime(name).variables[:1]):
            return name
    return DEFAULT
