"""The one error that Cotal raises on purpose."""

from typing import Literal

Code = Literal[
    "bad-request",
    "unsupported-version",
    "unauthenticated",
    "permission-denied",
    "not-found",
    "already-exists",
    "conflict",
    "contract-mismatch",
    "contract-invalid",
    "failed-precondition",
    "deadline-exceeded",
    "cancelled",
    "expired",
    "unavailable",
    "unimplemented",
    "resource-exhausted",
    "internal",
]
Outcome = Literal["not-executed", "executed", "unknown"]


class CotalError(Exception):
    """A failure whose message is one sentence naming the cause and the fix.

    `outcome` says whether the work may have happened: only "not-executed" is safe to repeat blindly.
    """

    def __init__(
        self, message: str, code: Code = "bad-request", outcome: Outcome = "not-executed", details: object = None
    ) -> None:
        super().__init__(message.encode(errors="replace").decode())  # it may quote a file name that is not UTF-8
        self.code = code
        self.outcome = outcome
        self.details = details

    @property
    def nobody_listens(self) -> bool:
        """Whether a call reached no server."""
        return self.code == "unavailable" and self.outcome == "not-executed"

    @property
    def retryable(self) -> bool:
        """Whether the other side was only away or slow, so that a later try may work."""
        return self.code in ("unavailable", "deadline-exceeded")
