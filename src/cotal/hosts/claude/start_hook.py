"""The SessionStart hook: hands its input to this session's connector and prints the answer.

Claude Code sends its first prompt without waiting for MCP servers, but it does wait for this hook, and the connector
answers only once the tools are listed. The two meet in a folder named for Claude Code's process id.
This runs with `python -IS`, so it has only the standard library and `cotal.system`.
"""

import os
import sys
import time

TIMEOUT = 25  # seconds; Claude Code gives up a little later
SOCKET, RELAY_SOCKET, REFUSAL = "socket", "relay", "refusal"
LAUNCHED_MARK = "COTAL_LAUNCHED"  # set in an agent that Cotal started, and so in any `claude` that the agent runs
MEETING = "COTAL_CLAUDE_MEETING"  # the meeting folder, for a connector that is run as `cotal mcp`


def joins(server: str) -> bool:
    """Returns whether to join. The plugin does so only when asked, and never as an agent that is already running."""
    asked = any(map(os.environ.get, ("COTAL_NAME", "COTAL_AGENT_FILE", "COTAL_LINK")))
    return asked and not (server.startswith("plugin:") and LAUNCHED_MARK in os.environ)


def relay(meeting: str) -> None:
    from pathlib import Path

    sys.path.append(str(Path(__file__).parents[3]))
    from cotal.system.parents import starter_pid
    from cotal.system.sockets import connect

    folder = Path(meeting, str(starter_pid()))
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        if (refusal := folder / REFUSAL).exists():
            sys.exit(refusal.read_text(encoding="utf-8"))
        try:
            connection = connect(folder / SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            time.sleep(0.01)
            continue
        with connection:
            connection.sendall(sys.stdin.buffer.read().replace(b"\n", b" ") + b"\n")
            sys.stdout.buffer.write(connection.makefile("rb").read())
            return
    sys.exit("Cotal's connector did not start, so this session is not on the mesh; /mcp shows why.")


if __name__ == "__main__" and joins(sys.argv[1]):
    relay(sys.argv[2])
