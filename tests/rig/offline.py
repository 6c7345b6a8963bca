"""Runs a command with loopback as its only network, where the system allows that: offline.py COMMAND..."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# With mounts of its own too, for the tests that fill a small disk.
WAYS = (["unshare", "--net", "--mount"], ["unshare", "--net", "--mount", "--map-current-user", "--keep-caps"])


def main(command: list[str]) -> None:
    if command[0] == "--inside":
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        os.execvp(command[1], command[1:])
    for way in WAYS if shutil.which("unshare") else ():
        enter = [*way, sys.executable, "-I", __file__, "--inside"]
        if subprocess.run([*enter, "true"], capture_output=True).returncode == 0:
            os.execvp(enter[0], [*enter, *command])
    print("No network namespace is available, so the tests run with this machine's network.", file=sys.stderr)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
