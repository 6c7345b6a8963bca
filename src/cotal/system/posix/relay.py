"""Having a warm process run this command, which saves its imports. `relay_server` is the other end.

    server  its fingerprint. If that is late or is not the caller's, the caller leaves and runs the command itself.
    caller  its output, error output and folder as descriptors, then its arguments, variables and umask.
    server  STARTED, before it does anything. From here on the caller never runs the command itself.
    caller  a byte for Ctrl-C. If it hangs up, the command dies as it would have with the caller's process.
    server  the exit status.

Every relayed command waits for this module's imports, so it does without `socket`, `pathlib` and `contextlib`.
"""

import _socket
import marshal
import os
import sys

from cotal import __version__

SOCKET = "commands.sock"
STARTED = b"+"
LENGTH_BYTES = 4

_GREETING_SECONDS = 0.1  # the server runs one command at a time, and after this long our own imports are quicker
_NAMESPACES = ("mnt", "net", "user", "time")
_LOADER_VARIABLES = ("LD_PRELOAD", "DYLD_INSERT_LIBRARIES")


def fingerprint() -> bytes:
    """Describes what a server cannot take over from a caller, and so must have in common with it."""
    code = (__version__, __file__, sys.version, sys.path[0 if sys.flags.safe_path else 1 :], sys.warnoptions)
    loaded = [os.environ.get(name) for name in _LOADER_VARIABLES]
    encodings = (sys.getfilesystemencoding(), sys.stderr.encoding)
    user = (os.geteuid(), os.getegid(), sorted(os.getgroups()))
    links = (f"/proc/self/ns/{name}" for name in _NAMESPACES)
    namespaces = [os.readlink(link) for link in links if os.path.lexists(link)]  # noqa: PTH115
    return ascii((code, loaded, encodings, user, namespaces)).encode()


def run_in_server(folders: list[str]) -> int | None:
    """Has the server in one of the folders run this command, and returns its exit status.

    Returns None if the command was not started. Raises OSError if the server died while it ran.
    """
    for folder in folders:
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            try:
                _send_request(connection, folder)
            except (FileNotFoundError, ConnectionRefusedError):
                continue
            except OSError:
                return None
            return _wait_for_status(connection)
        finally:
            connection.close()
    return None


def _send_request(connection: _socket.socket, folder: str) -> None:
    """Sends the whole request, or raises OSError."""
    os.close(os.open(f"{folder}/lock", os.O_RDWR))  # a sandbox refuses this, and its commands stay inside it
    connection.settimeout(_GREETING_SECONDS)
    connection.connect(f"{folder}/{SOCKET}")
    if connection.recv(1 << 16) != fingerprint():
        raise ConnectionAbortedError
    os.umask(umask := os.umask(0o077))
    request = marshal.dumps((sys.argv, dict(os.environb), umask))
    here = os.open(".", os.O_RDONLY)
    try:
        descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in (1, 2, here))
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)
        connection.sendmsg([len(request).to_bytes(LENGTH_BYTES)], [rights])
    finally:
        os.close(here)
    connection.sendall(request)


def _wait_for_status(connection: _socket.socket) -> int | None:
    connection.settimeout(None)
    try:
        if connection.recv(1) != STARTED:
            return None
    except ConnectionResetError:  # it ended without reading the request
        return None
    try:
        status = connection.recv(1)
    except KeyboardInterrupt as interrupt:  # a second one is not caught, and hangs up
        try:
            connection.send(b"!")
            status = connection.recv(1)
        except OSError:
            status = b""
        if not status:
            raise interrupt
    if not status:
        raise ConnectionError
    return status[0]
