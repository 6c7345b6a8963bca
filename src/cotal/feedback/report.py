"""One piece of feedback, and the file that keeps it."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cotal.system.files import open_descriptor
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id
from cotal.workspace.files import make_private_folder

Origin = Literal["human", "agent"]
Kind = Literal["bug", "idea", "friction", "praise", "other"]
Severity = Literal["low", "medium", "high"]


class FeedbackReport(Struct, frozen=True, omit_defaults=True):
    origin: Origin
    type: Kind
    summary: str
    details: str | None = None
    severity: Severity | None = None
    area: str | None = None
    repro: str | None = None
    expected: str | None = None
    actual: str | None = None
    diagnostics: str | None = None
    email: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        most = limits.FEEDBACK_SUMMARY_CHARS
        if not self.summary.strip() or len(self.summary) > most or len(self.summary.strip().splitlines()) > 1:
            raise CotalError(f"The summary must be one line of 1 to {most} characters: put the rest in details.")
        if self.email and not (len(self.email) <= 254 and re.fullmatch(r"[^@\s]+@[^@\s]+", self.email)):
            raise CotalError("The email is not an address: correct it, or leave it out.")
        if len(msgspec.json.encode(self)) > limits.FEEDBACK_BYTES:
            raise too_large()


def too_large() -> CotalError:
    return CotalError(f"A report may have {limits.FEEDBACK_BYTES // 1024} KiB: shorten it.", "resource-exhausted")


def file_report(file: Path, report: FeedbackReport, **attribution: str | None) -> str:
    """Appends the report as one JSON line, and gives its id once that is on disk."""
    identifier, received = new_id(), datetime.now(UTC).isoformat(timespec="seconds")
    line = msgspec.json.encode({"id": identifier, "receivedAt": received, **attribution, **msgspec.to_builtins(report)})
    try:
        make_private_folder(file.parent)
        with os.fdopen(open_descriptor(file, os.O_WRONLY | os.O_APPEND, private=True), "wb") as log:
            log.write(line + b"\n")
            log.flush()
            os.fsync(log.fileno())
    except OSError as error:
        raise CotalError(f"Cannot write {file}: {error.strerror}.", "failed-precondition") from None
    return identifier
