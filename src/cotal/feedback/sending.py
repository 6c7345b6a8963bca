"""Where a report goes: to the intake that the operator configured, and otherwise into a file on this machine."""

import contextlib
import os
import subprocess
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

import msgspec
from msgspec.structs import replace

from cotal import __version__
from cotal.feedback.report import FeedbackReport, file_report
from cotal.system.programs import direct_command
from cotal.wire.addresses import is_loopback
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line
from cotal.workspace.project import cotal_home


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the key to an address that nobody configured."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def submit(report: FeedbackReport) -> str:
    """Blocks until the report is sent or filed, and says which."""
    url, key = (os.environ.get(f"COTAL_FEEDBACK_{name}", "").strip() for name in ("URL", "KEY"))
    report = replace(report, version=__version__)
    if not url:
        file_report(file := cotal_home() / "feedback" / "feedback.jsonl", report)
        return f"Saved in {file}. Nothing left this machine, because COTAL_FEEDBACK_URL is not set."
    host, local = _host_of(url)
    if not (key.isascii() and key.isprintable()):
        raise CotalError("COTAL_FEEDBACK_KEY has a character that no key has: copy it again.")
    email = report.email or os.environ.get("COTAL_FEEDBACK_EMAIL") or (None if key else _git_email())
    if not (key or email):
        raise CotalError("Without COTAL_FEEDBACK_KEY a report needs the user's contact email: ask for it and give it.")
    body = msgspec.json.encode(replace(report, email=email or None))
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    opener = build_opener(_NoRedirects, ProxyHandler({} if local else None))
    try:
        opener.open(Request(url, body, headers), timeout=20).close()
    except HTTPError as refusal:
        with refusal:
            reason = one_line(refusal.read(1000).decode(errors="replace"))
        raise CotalError(f"The intake at {host} refused the report ({refusal.code}): {reason}") from None
    except (OSError, HTTPException) as error:
        raise CotalError(
            f"The intake at {host} did not answer ({one_line(str(error))}): check COTAL_FEEDBACK_URL.",
            "unavailable",
            "unknown",
        ) from None
    return f"Sent to {host}, with the contact email {one_line(email)}." if email else f"Sent to {host}."


def _host_of(url: str) -> tuple[str, bool]:
    """Returns the intake's host, and whether that is this machine."""
    with contextlib.suppress(ValueError):
        address = urlsplit(url)
        local = is_loopback(address.hostname or "")
        if url.isascii() and address.hostname and (address.scheme == "https" or (address.scheme == "http" and local)):
            return address.hostname, local
    raise CotalError("COTAL_FEEDBACK_URL must be an https:// address, or an http:// one on this machine.")


def _git_email() -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        asked = direct_command(["git", "config", "user.email"], os.environ)
        return subprocess.check_output(asked, stdin=subprocess.DEVNULL, text=True, timeout=10).strip()
    return None
