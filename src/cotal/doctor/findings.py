"""The result of one check."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """The text of a warning or a failure names its fix."""

    check: str
    status: Literal["ok", "warn", "fail"]
    text: str


def ok(check: str, text: str) -> Finding:
    return Finding(check, "ok", text)


def warn(check: str, text: str) -> Finding:
    return Finding(check, "warn", text)


def fail(check: str, cause: object) -> Finding:
    return Finding(check, "fail", str(cause))
