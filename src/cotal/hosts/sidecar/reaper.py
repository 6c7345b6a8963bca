"""`python reaper.py PID...` ends those processes with all that they started. A later `-PID` takes one back.

It runs once the sidecar is stopping or dead, so it is the only way in which a running host is ended.
"""

import sys

from cotal.system.process_tree import end_program

GRACE_SECONDS = 4

if __name__ == "__main__":
    pids: list[int] = []
    for pid in map(int, sys.argv[1:]):
        if pid > 0:
            pids.append(pid)
        else:
            pids.remove(-pid)
    for pid in reversed(pids):  # a terminal UI goes before the server that it would complain about
        end_program(pid, GRACE_SECONDS)
