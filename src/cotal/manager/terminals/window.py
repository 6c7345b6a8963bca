"""What runs in an agent's tmux window or cmux tab: a view of its terminal, which ends when the agent does.

It talks to the holder directly, so it too outlives the manager.
"""

import asyncio
import sys
from pathlib import Path

from cotal.manager.terminals.attach import attach
from cotal.manager.terminals.client import TerminalHandle
from cotal.wire.errors import CotalError
from cotal.workspace.children import python_module


def window_command(terminal: TerminalHandle) -> tuple[str, ...]:
    """Returns the command that a runtime runs in a window to show this terminal."""
    return python_module("cotal.manager.terminals.window", str(terminal.folder), terminal.id)


async def _view(terminal: TerminalHandle) -> None:
    while True:
        try:
            await attach(terminal, detach_key=None)
            return
        except CotalError as error:
            if error.code != "resource-exhausted":  # an agent that took no input is still worth watching
                raise
            print(error, file=sys.stderr)
            await asyncio.sleep(2)


if __name__ == "__main__":
    try:
        asyncio.run(_view(TerminalHandle(Path(sys.argv[1]), sys.argv[2])))
    except CotalError as error:
        sys.exit(str(error))
