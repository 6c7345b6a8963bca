"""`python reaper.py PID...` ends those processes with all that they started.

It runs once the sidecar is stopping or dead, so it is the only way in which a host's processes are ended.
"""

import sys
import time
from contextlib import suppress

import psutil

from cotal.hosts.family import end_family, family, wait_gone

GRACE_SECONDS = 4


def end(leader: int) -> None:
    """Ask the leader to exit, so that it can save its conversation and stop its own children. Kill what is left."""
    members: set[psutil.Process] = set()
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(leader)
        members = family(leader, None, [process])
        process.terminate()
        process.resume()  # a stopped process handles no signal
        wait_gone({process}, time.monotonic() + GRACE_SECONDS)
    end_family(leader, None, members, graceful=False)


if __name__ == "__main__":
    for pid in reversed(sys.argv[1:]):  # a terminal UI goes before the server that it would complain about
        end(int(pid))
