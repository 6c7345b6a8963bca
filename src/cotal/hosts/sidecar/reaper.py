"""`python reaper.py PID...` ends those processes with all that they started.

It runs once the sidecar is stopping or dead, so it is the only way in which a host's processes are ended.
"""

import sys

from cotal.system.process_tree import end_program

GRACE_SECONDS = 4

if __name__ == "__main__":
    for pid in reversed(sys.argv[1:]):  # a terminal UI goes before the server that it would complain about
        end_program(int(pid), GRACE_SECONDS)
