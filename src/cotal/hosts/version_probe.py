"""Asks an installed host for its version or its help, and keeps each answer until the program changes."""

import re
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path

from cotal.hosts.host import Host
from cotal.system.programs import direct_command
from cotal.wire.errors import CotalError
from cotal.wire.names import quote

_TIMEOUT_SECONDS = 60
_VERSION = r"(\d+)\.(\d+)\.(\d+)"
_outputs: dict[tuple[Path, int, str], str] = {}
_locks: dict[str, threading.Lock] = {}  # a whole team may start at once


def probe_output(host: Host, path: str, flag: str, environ: Mapping[str, str], expecting: str = r"\S") -> str:
    """Returns what the program prints for a flag such as --version, which must match `expecting`. This blocks."""
    key = (Path(path).resolve(), Path(path).stat().st_ctime_ns, flag)
    with _locks.setdefault(path, threading.Lock()):
        if key not in _outputs:
            succeeded, output = _run(path, flag, environ)
            if not (succeeded and re.search(expecting, output)):
                raise CotalError(
                    f"`{path} {flag}` gave no {flag.lstrip('-')} ({quote(output.strip(), 200)}); "
                    f"reinstall {host.title} with `{host.install}`.",
                    "failed-precondition",
                )
            _outputs[key] = output
    return _outputs[key]


def probe_version(host: Host, path: str, environ: Mapping[str, str]) -> tuple[int, ...]:
    return tuple(map(int, re.findall(_VERSION, probe_output(host, path, "--version", environ, _VERSION))[0]))


def _run(path: str, flag: str, environ: Mapping[str, str]) -> tuple[bool, str]:
    """Runs the program, and returns whether it succeeded and what it printed."""
    try:
        done = subprocess.run(
            direct_command([path, flag], environ),
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, done.stdout + done.stderr
