"""Asking an installed host about itself. An answer can take a second, so each is kept until the file changes."""

import re
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path

from cotal.hosts.host import Host
from cotal.wire.errors import CotalError
from cotal.wire.names import quote

_PATIENCE_SECONDS = 60
_VERSION = r"(\d+)\.(\d+)\.(\d+)"
_answers: dict[tuple[Path, int, str], str] = {}
_asking: dict[str, threading.Lock] = {}  # a whole team may start at once


def printed(host: Host, path: str, flag: str, environ: Mapping[str, str], expecting: str = r"\S") -> str:
    """What the program prints for a flag such as --version, which must hold the pattern `expecting`. This blocks."""
    key = (Path(path).resolve(), Path(path).stat().st_ctime_ns, flag)
    with _asking.setdefault(path, threading.Lock()):
        if key not in _answers:
            succeeded, output = _run(path, flag, environ)
            if not (succeeded and re.search(expecting, output)):
                raise CotalError(
                    f"`{path} {flag}` gave no {flag.lstrip('-')} ({quote(output.strip(), 200)}); "
                    f"reinstall {host.title} with `{host.install}`.",
                    "failed-precondition",
                )
            _answers[key] = output
    return _answers[key]


def version_of(host: Host, path: str, environ: Mapping[str, str]) -> tuple[int, ...]:
    return tuple(map(int, re.findall(_VERSION, printed(host, path, "--version", environ, _VERSION))[0]))


def _run(path: str, flag: str, environ: Mapping[str, str]) -> tuple[bool, str]:
    try:
        done = subprocess.run(
            [path, flag],
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, done.stdout + done.stderr
