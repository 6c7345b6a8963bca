"""Loads the connector while Claude Code is still starting: head_start.py MEETING_FOLDER

It joins only once Claude Code asks for it, which is after any dialog of its start and within any policy.
"""

import contextlib
import os
import sys
from importlib import import_module
from pathlib import Path

import cotal.startup  # noqa: F401
from cotal.hosts.claude.routes import HANDOVER_SOCKET, LAUNCHED
from cotal.system.handover import take_over
from cotal.system.sockets import listen


def main(meeting: str) -> None:
    host = os.getppid()
    with listen(Path(meeting, HANDOVER_SOCKET)) as listener:
        from cotal.hosts.claude import connector

        import_module("cotal.hosts.claude.serving")
        asked = take_over(listener, host)
    if asked:
        connector.main(LAUNCHED.server, meeting)


if __name__ == "__main__":
    # Claude Code ends its servers with an interrupt, and the folder is gone if it has exited at once.
    with contextlib.suppress(KeyboardInterrupt, FileNotFoundError):
        main(*sys.argv[1:])
